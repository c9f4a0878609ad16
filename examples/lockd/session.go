package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// lingerTime is how long replies are still written after the client has closed
	// its writing half.
	lingerTime = 5 * time.Second
	// hangUpCheck is how often a session that is not reading looks whether the client has done so.
	hangUpCheck = 100 * time.Millisecond
	// pollReadHangUp is Linux's POLLRDHUP.
	pollReadHangUp = 0x2000
)

// A session serves one client. Its requests end with its connection.
type session struct {
	*server
	conn *net.UnixConn
	out  *outbox
	ctx  context.Context // It ends with the session.
	// overLimit means that the client is over the limit. It gets one answer, and no lock.
	overLimit bool

	mu          sync.Mutex
	closing     bool // The client has closed its writing half.
	requests    map[uint64]*entry
	asked       uint64 // how many locks the client has asked for
	bytes       int
	membership  *lockhost.Membership // the one that new requests go to, or nil
	unsubmitted []*entry             // those that wait for a membership
	waiting     map[*entry]bool      // those that wait for an answer
	holding     map[*entry]bool      // those that are granted, and not known to be lost
	watching    bool                 // see watch
	releasing   []*entry             // those whose unlock has yet to go round the cluster
}

func (srv *server) serveClient(ctx context.Context, c *net.UnixConn, overLimit bool) {
	s := &session{
		server: srv, conn: c, out: newOutbox(&srv.unreadBytes), overLimit: overLimit,
		requests: map[uint64]*entry{}, waiting: map[*entry]bool{}, holding: map[*entry]bool{},
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	if overLimit {
		_ = c.SetReadDeadline(time.Now().Add(lingerTime))
		_ = c.SetWriteDeadline(time.Now().Add(answerSlack))
	}
	var running sync.WaitGroup
	defer running.Wait()
	var end context.CancelFunc
	s.ctx, end = context.WithCancel(ctx)
	defer end()
	running.Go(s.followMemberships)
	running.Go(func() { s.out.writeTo(c) })
	s.read()
	s.renewals.remove(s)
	s.out.close()
	s.endAllRequests()
}

func (s *session) read() {
	lines := bufio.NewReaderSize(s.conn, maxRequestLine)
	for n := 1; ; n++ {
		s.awaitRoom()
		if n%32 == 0 { // Or each client that pipelines would delay a loss by a time slice.
			runtime.Gosched()
		}
		var r request
		var problem error
		switch line, err := lines.ReadSlice('\n'); {
		case errors.Is(err, bufio.ErrBufferFull):
			s.out.send(reply{Event: eventError, Error: fmt.Sprintf("a request has at most %d bytes", maxRequestLine)})
			for errors.Is(err, bufio.ErrBufferFull) {
				runtime.Gosched()
				_, err = lines.ReadSlice('\n')
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
			problem = s.errFull
		case len(line) == 0:
			return
		default:
			if r, problem = parseRequest(line); problem == nil {
				problem = s.handle(r)
			}
		}
		if problem != nil {
			s.out.send(reply{ID: r.ID, Event: eventError, Error: reason(problem).Error()})
		}
		if s.overLimit {
			return
		}
	}
}

// awaitRoom waits for the client to read. The end of its requests may lie behind those
// that wait, so it is looked for meanwhile.
func (s *session) awaitRoom() {
	for s.out.full() {
		select {
		case <-s.out.taken:
		case <-time.After(hangUpCheck):
		}
		if ready(s.conn, pollReadHangUp) {
			s.endAllRequests()
		}
	}
}

// endAllRequests ends the requests of a client that has closed its writing half.
func (s *session) endAllRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return
	}
	s.closing = true
	_ = s.conn.SetWriteDeadline(time.Now().Add(lingerTime))
	for _, e := range s.requests {
		s.endRequest(e)
	}
}

func (s *session) handle(r request) error {
	switch r.Op {
	case opLock:
		return s.lock(r)
	case opUnlock:
		return s.unlock(r.ID)
	case opConvert:
		return s.convert(r)
	case opSetValue:
		return s.setValue(r)
	case opRenewals:
		return s.subscribe(r.ID)
	case opStatus:
		s.sendStatus(r.ID)
		return nil
	case opConfirmFenced:
		return s.confirmFenced(r)
	}
	return fmt.Errorf("there is no operation %.32q", r.Op)
}

// tell replies about a lock. The caller holds mu.
func (s *session) tell(e *entry, event string, why error) {
	r := reply{ID: e.id, Event: event}
	if event == eventGranted || event == eventConverted {
		value, valid := e.held.Value()
		r.Token, r.Value, r.Invalid = e.held.Token(), value, !valid
	}
	if why != nil {
		r.Error = reason(why).Error()
	}
	s.out.send(r)
}

// reason leaves out which call of the library has failed, which is nothing to a client.
func reason(err error) error {
	if op, ok := err.(*ipc.OpError); ok { //nolint:errorlint // only the outermost can be taken off
		return op.Err
	}
	return err
}
