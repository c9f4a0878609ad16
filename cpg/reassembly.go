package cpg

import (
	"fmt"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/ipc"
)

// partialCost is what an unfinished message counts beyond its buffer.
const partialCost = 128

type partial struct {
	data  []byte
	total int
}

// A reassembly gathers the fragments of large messages, one message for each
// sender. It is a plain value, without I/O or locks.
type reassembly struct {
	maxMessage int
	maxHeld    int // by all unfinished messages but the largest
	partials   map[Member]*partial
	held       int
}

// add takes a fragment, and returns the message if that completes one.
func (a *reassembly) add(p cpgwire.Piece) ([]byte, error) {
	from := Member{ipc.NodeID(p.Node), p.PID}
	if p.Part == cpgwire.First {
		a.drop(from)
		if _, isMarker := p.Marker(); isMarker {
			return nil, nil
		}
		if uint64(p.Total) > uint64(a.maxMessage) {
			return nil, errPeerTooLarge(from, uint64(p.Total), a.maxMessage)
		}
		if a.partials == nil {
			a.partials = map[Member]*partial{}
		}
		a.partials[from] = &partial{data: []byte{}, total: int(p.Total)}
		a.held += partialCost
	}
	m := a.partials[from]
	if m == nil {
		return nil, nil // it was begun before this member joined
	}
	size := len(m.data) + len(p.Data)
	if p.Part < cpgwire.First || p.Part > cpgwire.Last || size > m.total || p.Part == cpgwire.Last && size < m.total {
		return nil, fmt.Errorf("member %v sent a broken large message: a fragment of type %d brings it to %d of %d bytes", from, p.Part, size, m.total)
	}
	if err := a.grow(from, m, size); err != nil {
		return nil, err
	}
	m.data = append(m.data, p.Data...)
	if p.Part != cpgwire.Last {
		return nil, nil
	}
	a.drop(from)
	return m.data, nil
}

// grow makes room as fragments arrive, and not for what the sender claims.
func (a *reassembly) grow(from Member, m *partial, size int) error {
	room := m.total
	if size <= cap(m.data) {
		room = cap(m.data)
	} else if size < m.total/4 {
		room = 2 * size
	}
	held, largest := a.held+room-cap(m.data), room
	if held > a.maxHeld {
		for _, other := range a.partials {
			largest = max(largest, cap(other.data))
		}
		if held-largest-partialCost > a.maxHeld {
			return fmt.Errorf("%w: with the message of member %v, %d unfinished messages would hold %d bytes, and MaxQueueBytes is %d",
				ipc.ErrTooLarge, from, len(a.partials), held, a.maxHeld)
		}
	}
	if room > cap(m.data) {
		m.data, a.held = append(make([]byte, 0, room), m.data...), held
	}
	return nil
}

// drop forgets a sender's unfinished message.
func (a *reassembly) drop(from Member) {
	if m := a.partials[from]; m != nil {
		a.held -= cap(m.data) + partialCost
		delete(a.partials, from)
	}
}

func errPeerTooLarge(from Member, size uint64, limit int) error {
	return fmt.Errorf("%w: member %v sent one of %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, from, size, limit)
}
