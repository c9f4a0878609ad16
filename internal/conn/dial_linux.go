package conn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// Dial makes one attempt to connect to a service.
func Dial(ctx context.Context, service string, opts Options) (*Conn, error) {
	start := time.Now()
	s, h, err := openSetup(ctx, service, opts)
	if err != nil {
		return nil, err
	}
	c := newConn(opts.Logger, s.daemon)
	c.files, c.hungUp = s.files, s.hungUp
	c.handshakeTime = time.Since(start)
	if h.sharedMemory {
		err = startShm(c, s, h)
	} else {
		err = startDatagram(c, s, h)
	}
	if err != nil {
		if s.hungUp() {
			err = errHangUp // which is why files or names are missing
		}
		s.close()
		return nil, explainAttach(err)
	}
	c.running.Go(c.run)
	return c, nil
}

// Ping completes a handshake and hangs up, to see that the daemon answers.
func Ping(ctx context.Context, service string, opts Options) error {
	s, _, err := openSetup(ctx, service, opts)
	if err == nil {
		s.close()
	}
	return err
}

func openSetup(ctx context.Context, service string, opts Options) (*setup, handshakeReply, error) {
	if err := ctx.Err(); err != nil {
		return nil, handshakeReply{}, err
	}
	s, err := connect(service, opts)
	if err != nil {
		return nil, handshakeReply{}, explainLimits(err)
	}
	if !opts.Urgent {
		turns := s.daemon.Turns()
		w := wait.Wait{End: context.Background(), Log: opts.Logger, Peer: turns}
		if err := w.For(ctx, "another handle to finish listing the statistics", turns.handshakes); err != nil {
			s.close()
			return nil, handshakeReply{}, err
		}
		defer turns.allowHandshakes(1)
	}
	h, err := handshake(ctx, s, service, opts)
	if err != nil {
		s.close()
		return nil, handshakeReply{}, err
	}
	s.files, s.daemon.Is32Bit = h.files(), h.is32Bit
	inUse.Store(connectionOf(s.files[0]), true)
	return s, h, nil
}

// explainAttach explains a failure to open what a live daemon has offered.
func explainAttach(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errs.Permanent(fmt.Errorf("the daemon's /dev/shm is not this process's; in a container, share the host's /dev/shm: %w", err))
	case errors.Is(err, fs.ErrPermission):
		return errs.Permanent(fmt.Errorf("the daemon made this connection's files for uid %d, but they cannot be opened; "+
			"check the mode of /dev/shm, user namespaces and security modules: %w", os.Geteuid(), err))
	case errors.Is(err, unix.ECONNREFUSED):
		return errs.Permanent(fmt.Errorf("the daemon uses the socket transport, and is in another network namespace; "+
			"share its namespace, or set system.qb_ipc_type to shm in corosync.conf: %w", err))
	}
	return explainLimits(err)
}

func explainLimits(err error) error {
	if errors.Is(err, unix.EMFILE) {
		return fmt.Errorf("this process is out of file descriptors; close some, or raise its limit (ulimit -n, LimitNOFILE): %w", err)
	}
	return err
}
