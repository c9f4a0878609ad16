package conn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
)

const (
	helloID         = -1
	helloMaxMessage = 16
	helloSize       = 24

	replyTransport  = 24
	replyMaxMessage = 28
	replyPaths64    = 40
	replyPaths32    = 36
	replyPathSize   = 4096
	replySize       = 12328

	transportSocket = 0
	transportShm    = 1

	// fullBuffer is what the C libraries ask for, so peers send messages that
	// need that much. One event that does not fit stops all later ones.
	fullBuffer  = 1 << 20
	smallBuffer = 16 << 10

	shmDir = "/dev/shm"

	// slowHandshake is several times what a running daemon needs.
	slowHandshake = 50 * time.Millisecond
)

// A daemon that cannot accept leaves the connection in its backlog, which looks
// the same as a stall.
var errNoHandshake = fmt.Errorf("%w, or has no file descriptor left for a new client", errs.ErrStalled)

// A handshakeReply is what the daemon has set up for a connection.
type handshakeReply struct {
	sharedMemory bool
	is32Bit      bool
	maxMessage   int
	// With shared memory these name three rings. With sockets, request is the
	// control file and response the stem of the sockets' names.
	request, response, event string
}

func (h handshakeReply) files() []string {
	if !h.sharedMemory {
		return []string{h.request}
	}
	return append(append(shm.Files(h.request), shm.Files(h.response)...), shm.Files(h.event)...)
}

func handshake(ctx context.Context, s *setup, service string, opts Options) (handshakeReply, error) {
	hello, size := wire.NewMessage(helloID, helloSize), fullBuffer
	if opts.Small {
		size = smallBuffer
	}
	hello.PutU32(helloMaxMessage, uint32(size))
	// Left to itself, the kernel would send the real ids.
	creds := unix.UnixCredentials(&unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())})
	if err := unix.Sendmsg(s.fd, hello, creds, nil, unix.MSG_NOSIGNAL); err != nil {
		return handshakeReply{}, failure("sendmsg", err)
	}

	start := time.Now()
	_ = s.file.SetDeadline(start.Add(wait.FirstReport))
	stop := context.AfterFunc(ctx, s.interrupt)
	answered := func() bool { return s.poll(unix.POLLIN) != 0 }
	s.until(answered)
	if opts.Logger != nil && ctx.Err() == nil && !answered() {
		opts.Logger.Warn("waiting for the daemon's handshake", "cause", errNoHandshake)
	}
	_ = s.file.SetDeadline(time.Time{})
	if ctx.Err() != nil {
		s.interrupt() // Clearing the deadline may have undone the interrupt.
	}
	reply := make([]byte, replySize)
	_, err := io.ReadFull(s, reply)
	interrupted := !stop() || ctx.Err() != nil
	if interrupted && s.poll(unix.POLLRDHUP) != 0 { // The daemon's death may be why ctx has ended.
		removeOrphans(s.daemon.PID)
	}
	switch {
	case interrupted && err == nil:
		return handshakeReply{}, ctx.Err()
	case interrupted:
		expired := errs.Expired{End: ctx.Err(), Waited: time.Since(start).Round(time.Millisecond), What: "the handshake on " + s.file.Name()}
		// If the answer is there, it was this program that did not run.
		if expired.Waited >= slowHandshake && !answered() {
			expired.Why = errNoHandshake
		}
		return handshakeReply{}, expired
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), isHangUp(err):
		removeOrphans(s.daemon.PID)
		return handshakeReply{}, fmt.Errorf("during the handshake, %w", errHangUp)
	case err != nil:
		return handshakeReply{}, err
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 0) // Otherwise each notification would carry credentials.
	return decodeHandshakeReply(reply, service, size)
}

func decodeHandshakeReply(reply []byte, service string, asked int) (handshakeReply, error) {
	r := wire.NewReader(reply)
	if status := r.Status(); status != 0 {
		return handshakeReply{}, refusal(status)
	}
	kind, granted := r.I32(replyTransport), r.U32(replyMaxMessage)
	if kind != transportShm && kind != transportSocket {
		return handshakeReply{}, fmt.Errorf("%w: the daemon offers transport %d; set system.qb_ipc_type to shm or socket in corosync.conf",
			errors.ErrUnsupported, kind)
	}
	if granted < uint32(asked) {
		return handshakeReply{}, wire.Malformed(fmt.Sprintf("the handshake grants messages of %d bytes in place of %d", granted, asked))
	}
	at := replyPaths64
	if first := r.String(replyPaths32, replyPathSize); strings.HasPrefix(first, shmDir+"/") ||
		strings.HasPrefix(strings.TrimPrefix(first, "qb-"), service+"-") {
		at = replyPaths32
	}
	h := handshakeReply{
		sharedMemory: kind == transportShm,
		is32Bit:      at == replyPaths32,
		maxMessage:   asked,
		request:      r.String(at, replyPathSize),
		response:     r.String(at+replyPathSize, replyPathSize),
		event:        r.String(at+2*replyPathSize, replyPathSize),
	}
	if r.Err() != nil {
		return handshakeReply{}, r.Err()
	}
	h.request = shmPath(h.request)
	if h.sharedMemory {
		h.response, h.event = shmPath(h.response), shmPath(h.event)
	}
	// These files will be written to, and perhaps removed.
	for _, f := range h.files() {
		if !strings.HasPrefix(f, shmDir+"/qb-") || f != filepath.Clean(f) || filepath.Dir(f) != filepath.Dir(h.request) {
			return handshakeReply{}, wire.Malformed(fmt.Sprintf("the handshake names %.200q, which is not a connection's file in %s", f, shmDir))
		}
	}
	return h, nil
}

// shmPath completes the bare names that libqb gave up to version 1.0.3. The name of
// a ring lacks the "qb-" of its files, and that of a control file has it.
func shmPath(name string) string {
	if name == "" || strings.Contains(name, "/") {
		return name
	}
	return shmDir + "/qb-" + strings.TrimPrefix(name, "qb-")
}

// refusal explains the negative errno of a handshake.
func refusal(status int32) error {
	const maxErrno = 4095
	if status > 0 || status < -maxErrno {
		return wire.Malformed(fmt.Sprintf("the handshake has the status %d", status))
	}
	switch errno := unix.Errno(-status); errno {
	case unix.EACCES:
		return errs.Permanent(fmt.Errorf("corosync refuses uid %[1]d, gid %[2]d (%[3]w); add a uidgid section with \"uid: %[1]d\" or \"gid: %[2]d\" "+
			"to corosync.conf or to a file in /etc/corosync/uidgid.d (supplementary groups do not count)", os.Geteuid(), os.Getegid(), errno))
	case unix.EAGAIN:
		return fmt.Errorf("corosync is still starting (%w)", errno)
	case unix.ENOSYS:
		return errors.New("corosync is shutting down, and has unloaded the service")
	case unix.EMFILE, unix.ENFILE:
		return fmt.Errorf("corosync is out of file descriptors (%w); raise its limit, or close other clients", errno)
	case unix.ENOSPC:
		return fmt.Errorf("/dev/shm is full (%w), and a connection needs 3.2 MB there; enlarge it, or remove the qb-* files of dead daemons", errno)
	default:
		// Not wrapped: an errno from the daemon must not read as one of ours.
		return fmt.Errorf("corosync could not set up the connection (%s); see its log", errno.Error())
	}
}
