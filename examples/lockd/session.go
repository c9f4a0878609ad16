package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// maxUnread is how much a client may leave unread before its requests wait. The
	// buffer can exceed it only by the few replies that each open request can still
	// get.
	maxUnread = 1 << 20
	// maxSessionBytes bounds a client's requests, so that it leaves room for others.
	maxSessionBytes = 16 << 20
	// lingerTime is how long replies are still written after the client's last request.
	lingerTime = 5 * time.Second
)

// A session serves one client. Its requests end with its connection.
type session struct {
	conn   net.Conn
	member *lockhost.Member
	ctx    context.Context // It ends with the session.

	mu      sync.Mutex
	changed sync.Cond
	unread  []byte
	ended   bool

	requests   map[uint64]*entry
	asked      uint64 // how many locks the client has asked for
	bytes      int
	membership *lockhost.Membership // the one that new requests go to, or nil
	parked     []*entry             // those that wait for a membership
	waiting    map[*entry]bool      // those that wait for an answer
	releasing  []*entry             // those whose unlock has yet to go round the cluster
}

func newSession(c net.Conn, member *lockhost.Member) *session {
	s := &session{conn: c, member: member, requests: map[uint64]*entry{}, waiting: map[*entry]bool{}}
	s.changed.L = &s.mu
	return s
}

func (s *session) run(ctx context.Context) {
	defer s.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = s.conn.Close() })()
	var running sync.WaitGroup
	defer running.Wait()
	var end context.CancelFunc
	s.ctx, end = context.WithCancel(ctx)
	defer end()
	running.Go(s.followMemberships)
	running.Go(s.write)
	s.read()

	_ = s.conn.SetWriteDeadline(time.Now().Add(lingerTime))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.changed.Broadcast()
	for _, e := range s.requests {
		s.giveUp(e)
	}
}

func (s *session) read() {
	lines := bufio.NewReaderSize(s.conn, maxRequestLine)
	for {
		s.mu.Lock()
		for len(s.unread) > maxUnread {
			s.changed.Wait()
		}
		s.mu.Unlock()

		var r request
		var problem error
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			s.reply(reply{Event: eventError, Error: fmt.Sprintf("a request has at most %d bytes", maxRequestLine)})
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = lines.ReadSlice('\n')
			}
		} else if len(line) > 0 {
			switch problem = json.Unmarshal(line, &r); {
			case problem != nil:
			case !utf8.Valid(line): // or different names would become one
				problem = errors.New("a request must be UTF-8")
			default:
				problem = s.handle(r)
			}
		}
		if problem != nil {
			s.reply(reply{ID: r.ID, Event: eventError, Error: reason(problem).Error()})
		}
		if err != nil {
			return
		}
	}
}

func (s *session) handle(r request) error {
	if r.Version != protocolVersion {
		return fmt.Errorf(`"v" is %d, and this daemon knows only version %d`, r.Version, protocolVersion)
	}
	switch r.Op {
	case opLock:
		return s.lock(r)
	case opUnlock:
		return s.unlock(r.ID)
	case opStatus:
		s.reply(reply{ID: r.ID, Event: eventStatus, Status: statusOf(s.member.Current())})
	case opConfirmFenced:
		return s.confirmFenced(r)
	default:
		return fmt.Errorf("there is no operation %.32q", r.Op)
	}
	return nil
}

// reply queues a line, and never waits for the client.
func (s *session) reply(r reply) {
	line, _ := json.Marshal(r) // it has only strings and numbers
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue(line)
}

// tell replies about a lock. The caller holds mu.
func (s *session) tell(e *entry, event string, why error) {
	r := reply{ID: e.id, Event: event}
	if event == eventGranted {
		r.Token = e.held.Token()
	}
	if why != nil {
		r.Error = reason(why).Error()
	}
	line, _ := json.Marshal(r)
	s.queue(line)
}

func (s *session) queue(line []byte) {
	if !s.ended {
		s.unread = append(append(s.unread, line...), '\n')
		s.changed.Broadcast()
	}
}

// reason leaves out which call of the library has failed, which is nothing to a client.
func reason(err error) error {
	if op, ok := err.(*ipc.OpError); ok { //nolint:errorlint // only the outermost can be taken off
		return op.Err
	}
	return err
}

// write writes replies until the session has ended. It ignores write errors,
// because the locks must stay held until the reader has found the connection
// closed.
func (s *session) write() {
	var lines []byte
	for {
		s.mu.Lock()
		for len(s.unread) == 0 && !s.ended {
			s.changed.Wait()
		}
		lines, s.unread = s.unread, lines[:0]
		s.changed.Broadcast()
		s.mu.Unlock()
		if len(lines) == 0 {
			return
		}
		if _, _ = s.conn.Write(lines); cap(lines) > maxUnread {
			lines = nil
		}
	}
}
