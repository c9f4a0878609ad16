package conn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/errs"
)

const sunPathSize = 108

// abstractName returns the address of an abstract socket. The daemon pads its
// names to the whole of sun_path, and the padding is part of the name.
// (Package unix refuses a name of that length; package syscall takes it.)
func abstractName(name string) *syscall.SockaddrUnix {
	padded := make([]byte, sunPathSize)
	copy(padded[1:sunPathSize-1], name)
	return &syscall.SockaddrUnix{Name: string(padded)}
}

// connect finds the service's setup socket, and checks who listens on it.
func connect(service string, opts Options) (*setup, error) {
	if service == "" || len(service) >= sunPathSize-1 || strings.ContainsAny(service, "/\x00") {
		return nil, errs.Permanent(errs.Invalid("%q is not the name of a service, such as cpg or quorum", service))
	}
	dirs := []string{"", "/run", "/tmp"}
	if opts.SocketDir != "" {
		dir, err := filepath.Abs(opts.SocketDir)
		if err != nil {
			return nil, errs.Permanent(err)
		}
		dirs = []string{dir}
	}
	var tried []string
	var absent, refused error
	for _, dir := range dirs {
		name, addr := "@"+service, abstractName(service)
		if dir != "" {
			name = filepath.Join(dir, service)
			addr = &syscall.SockaddrUnix{Name: name}
		}
		s, err := connectTo(name, addr, opts.TrustedUIDs)
		switch {
		case err == nil:
			if dir != "" {
				s.daemon.Dir = resolve(dir)
			}
			return s, nil
		case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
			tried, absent = append(tried, name), err
		case !errs.IsPermanent(err):
			return nil, err
		case refused == nil:
			refused = err // an impostor must not hide the daemon behind it
		}
	}
	if refused != nil {
		return nil, refused
	}
	return nil, fmt.Errorf("%w on %s (%w); %s", errs.ErrNoListener, strings.Join(tried, ", "), absent, absenceHint(service, opts.SocketDir))
}

func resolve(dir string) string {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return resolved
	}
	return dir
}

func absenceHint(service, dir string) string {
	if _, err := os.Stat(dir); dir != "" && err != nil {
		return "the socket directory does not exist: check its name, and in a container that it is shared"
	}
	hint := "is corosync running?"
	if service == "votequorum" {
		hint = "is corosync running, with quorum.provider set to corosync_votequorum?"
	}
	if dir == "" {
		return hint + " A container must share its network namespace or its socket directory"
	}
	return hint + " It makes socket files only if /etc/libqb/force-filesystem-sockets exists, and their directory must be shared with a container"
}

func connectTo(name string, addr *syscall.SockaddrUnix, trusted []int) (_ *setup, err error) {
	if len(name) >= sunPathSize {
		return nil, errs.Permanent(errs.Invalid("the socket path %s is longer than the kernel's limit of %d bytes", name, sunPathSize-1))
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer func() {
		if err != nil {
			_ = unix.Close(fd)
		}
	}()
	switch err := syscall.Connect(fd, addr); {
	case errors.Is(err, unix.EAGAIN):
		return nil, fmt.Errorf("the backlog of %s is full: %w", name, errs.ErrStalled)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.EPROTOTYPE):
		return nil, errs.Permanent(fmt.Errorf("uid %d cannot connect to %s; check the socket and its directory: %w", os.Geteuid(), name, err))
	case err != nil:
		return nil, err
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil, os.NewSyscallError("getsockopt", err)
	}
	if len(trusted) == 0 {
		trusted = slices.Compact([]int{0, os.Geteuid()})
	}
	if !slices.Contains(trusted, int(peer.Uid)) {
		return nil, errs.Permanent(fmt.Errorf("%w: %s belongs to uid %d (pid %d), and only uids %v are trusted to be corosync; "+
			"if that is the daemon, add its uid to TrustedUIDs", fs.ErrPermission, name, peer.Uid, peer.Pid, trusted))
	}
	// Without this, old kernels can leave the credentials out of the handshake.
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	s, err := newSocket(fd, name)
	if err != nil {
		return nil, err
	}
	return &setup{socket: s, daemon: Daemon{PID: int(peer.Pid)}}, nil
}
