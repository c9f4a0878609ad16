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

	"github.com/go-corosync/corosync/examples/internal/locks"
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
	conn    net.Conn
	manager *locks.Manager

	mu       sync.Mutex // never held while calling the manager, which calls notify
	changed  sync.Cond
	requests map[uint64]*entry
	bytes    int
	unread   []byte
	ended    bool
}

type entry struct {
	locks.Request
	timer *time.Timer
	lost  bool
}

func newSession(c net.Conn, manager *locks.Manager) *session {
	s := &session{conn: c, manager: manager, requests: map[uint64]*entry{}}
	s.changed.L = &s.mu
	return s
}

func (s *session) run(ctx context.Context) {
	defer s.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = s.conn.Close() })()
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(s.write)
	s.read()

	_ = s.conn.SetWriteDeadline(time.Now().Add(lingerTime))
	s.mu.Lock()
	s.ended = true
	s.changed.Broadcast()
	var open []*locks.Request
	for _, e := range s.requests {
		open = append(open, &e.Request)
	}
	s.mu.Unlock()
	s.manager.Unlock(open...)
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
			s.reply(reply{ID: r.ID, Event: eventError, Error: problem.Error()})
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
		s.mu.Lock()
		e := s.requests[r.ID]
		s.mu.Unlock()
		if e == nil {
			return fmt.Errorf("no request has the id %d", r.ID)
		}
		s.manager.Unlock(&e.Request)
	case opStatus:
		status := s.manager.Status()
		s.reply(reply{ID: r.ID, Event: eventStatus, Status: &status})
	default:
		return fmt.Errorf("there is no operation %.32q", r.Op)
	}
	return nil
}

func (s *session) lock(r request) error {
	e := &entry{Request: locks.Request{Name: r.Name, PID: r.PID, Shared: r.Shared, Try: r.Try}}
	e.Notify = func(n locks.Notice) { s.notify(r.ID, e, n) }
	if err := s.add(r.ID, e); err != nil {
		return err
	}
	err := s.manager.Lock(&e.Request)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.remove(r.ID, e)
	} else if timeout := time.Duration(r.TimeoutMS) * time.Millisecond; timeout > 0 && s.requests[r.ID] == e {
		e.timer = time.AfterFunc(timeout, func() { s.manager.Withdraw(&e.Request, fmt.Errorf("timed out after %v", timeout)) })
	}
	return err
}

func (s *session) add(id uint64, e *entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.requests[id] != nil:
		return fmt.Errorf("the id %d is in use", id)
	case s.bytes+e.Size() > maxSessionBytes:
		return errors.New("this connection has too many requests")
	}
	s.requests[id], s.bytes = e, s.bytes+e.Size()
	return nil
}

// remove frees an id. The caller holds mu.
func (s *session) remove(id uint64, e *entry) {
	if e.timer != nil {
		e.timer.Stop()
	}
	delete(s.requests, id)
	s.bytes -= e.Size()
}

func (s *session) notify(id uint64, e *entry, n locks.Notice) {
	r := reply{ID: id, Token: n.Token}
	if n.Err != nil {
		r.Error = n.Err.Error()
	}
	s.mu.Lock()
	switch n.Kind {
	case locks.Granted:
		r.Event = eventGranted
	case locks.Recalled, locks.Lost:
		if !e.lost {
			r.Event, e.lost = eventLost, true
		}
	case locks.Released:
		r.Event = eventReleased
		s.remove(id, e)
	case locks.Denied:
		r.Event = eventDenied
		s.remove(id, e)
	}
	wanted := r.Event != "" && !s.ended
	s.mu.Unlock()
	if wanted {
		s.reply(r)
	}
}

// reply queues a line, and never waits for the client.
func (s *session) reply(r reply) {
	line, _ := json.Marshal(r) // it has only strings and numbers
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread = append(append(s.unread, line...), '\n')
	s.changed.Broadcast()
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
