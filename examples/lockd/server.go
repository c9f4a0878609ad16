package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

const (
	// maxClients bounds the clients, however many descriptors there are.
	maxClients = 16384
	// maxOverLimit more clients get one answer each, so that an operator can still see
	// the status and confirm the fence for which all the others wait.
	maxOverLimit = 16
	// ownDescriptors, or half of all if that is less, are kept for corosync, the fence
	// commands and the clients over the limit.
	ownDescriptors = 256
)

// A server is what the sessions share.
type server struct {
	member  *lockhost.Member
	log     *slog.Logger
	limit   int   // of the clients that can take locks
	errFull error // the refusal of a client over the limit

	renewals                  renewals
	lister                    lister
	unreadBytes, requestBytes atomic.Int64 // of all sessions
}

func newServer(member *lockhost.Member, log *slog.Logger, limit int) *server {
	srv := &server{member: member, log: log, limit: limit, errFull: fmt.Errorf("the lock daemon has %d clients, which is its limit", limit)}
	srv.lister.claims = func() []lock.Claim {
		if ms := member.Current(); ms != nil {
			return ms.Claims()
		}
		return nil
	}
	return srv
}

func serve(ctx context.Context, log *slog.Logger, l *net.UnixListener, member *lockhost.Member) error {
	// Clients must be able to give their locks back while the member leaves.
	serving, stop := context.WithCancel(context.Background())
	var accepting sync.WaitGroup
	defer accepting.Wait()
	defer stop()
	defer l.Close()
	var descriptors syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors); err != nil {
		return err
	}
	limit := int(min(descriptors.Cur-min(descriptors.Cur/2, ownDescriptors), maxClients))
	accepting.Go(func() { newServer(member, log, limit).accept(serving, l) })
	return member.Run(ctx)
}

// accept returns when the listener is closed and all sessions have ended.
func (srv *server) accept(ctx context.Context, l *net.UnixListener) {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	regular, overLimit := make(chan struct{}, srv.limit), make(chan struct{}, maxOverLimit)
	for warned := (time.Time{}); ; {
		c, err := l.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // The system is out of descriptors or memory, which passes.
			srv.log.Warn("cannot take a client", "cause", err)
			time.Sleep(250 * time.Millisecond)
			continue
		}
		places := regular
		if len(regular) == srv.limit {
			if places = overLimit; time.Since(warned) > time.Minute {
				warned = time.Now()
				srv.log.Warn("refusing locks to new clients", "cause", srv.errFull)
			}
		}
		select {
		case places <- struct{}{}:
			sessions.Go(func() {
				srv.serveClient(ctx, c, places == overLimit)
				<-places
			})
		default: // A new connection has room for this line.
			_ = json.NewEncoder(c).Encode(reply{Event: eventError, Error: srv.errFull.Error()})
			_ = c.Close()
		}
	}
}
