package conn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// inUse holds the directory of each open connection. Its files are no orphans:
// they tell it whether the daemon has ended in good order.
var inUse sync.Map

// removeFiles removes files, and their directory if that leaves it empty.
func removeFiles(files []string) {
	for _, f := range files {
		_ = os.Remove(f)
	}
	if len(files) > 0 && filepath.Dir(files[0]) != shmDir {
		_ = unix.Rmdir(filepath.Dir(files[0]))
	}
}

// removeOrphans removes what a daemon had made for this process when it died
// in the middle of a handshake, before it could name the files. Their
// directory's name holds both pids, if the two share a pid namespace.
func removeOrphans(daemon int) {
	dirs, _ := filepath.Glob(fmt.Sprintf("%s/qb-%d-%d-*", shmDir, daemon, os.Getpid()))
	if len(dirs) > 0 && daemon != 0 && daemon != os.Getpid() && hasExited(daemon) {
		for _, dir := range dirs {
			if _, used := inUse.Load(dir); !used {
				_ = os.RemoveAll(dir)
			}
		}
	}
}

// hasExited gives a process that has closed its sockets a moment to end. A
// zombie counts as ended.
func hasExited(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return errors.Is(err, unix.ESRCH)
	}
	defer func() { _ = unix.Close(fd) }()
	for deadline := time.Now().Add(100 * time.Millisecond); time.Now().Before(deadline); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 10); n > 0 {
			return true
		}
	}
	return false
}
