package shm

import "fmt"

// The control file of the socket transport.
const (
	controlRequests = 0
	controlFlow     = 4
	controlReplies  = 8
	controlEvents   = 16
	controlSize     = 24
)

// Control is the shared state of a connection on the socket transport: the
// flow control word, and how many datagrams are on their way.
type Control struct{ mem memory }

// OpenControl maps the control file at path.
func OpenControl(path string) (*Control, error) {
	mem, size, err := mapFile(path, 1)
	if err != nil {
		return nil, err
	}
	if size < controlSize {
		mem.unmap()
		return nil, fmt.Errorf("%s has %d bytes: %w", path, size, ErrTruncated)
	}
	return &Control{mem}, nil
}

// FlowControl reports whether the daemon is holding back requests.
func (c *Control) FlowControl() bool { return c.mem.u32(controlFlow).Load() != 0 }

// SentRequest counts a request. The daemon sizes its batches by that count.
func (c *Control) SentRequest() { c.mem.u32(controlRequests).Add(1) }

// HasRequests reports whether the daemon has yet to receive a request.
func (c *Control) HasRequests() bool { return int32(c.mem.u32(controlRequests).Load()) > 0 }

// TookReply counts a reply as received.
func (c *Control) TookReply() { c.mem.u32(controlReplies).Add(minusOne) }

// TookEvent counts an event as received.
func (c *Control) TookEvent() { c.mem.u32(controlEvents).Add(minusOne) }

// Close unmaps the file.
func (c *Control) Close() { c.mem.unmap() }
