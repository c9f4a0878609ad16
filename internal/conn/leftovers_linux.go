package conn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// inUse holds the name of each open connection, from connectionOf. removeOrphans
// must leave its files, which show whether the daemon has ended in good order.
var inUse sync.Map

// flatFile matches the files of libqb up to 1.0.3, which makes no directories.
var flatFile = regexp.MustCompile(`^[a-z]+-(?:request|response|event|control)-(.+?)(?:-header|-data)?$`)

// connectionOf returns the name of the connection that a path in /dev/shm belongs to.
// It begins with the pids of the daemon and the client. The path is in a directory
// qb-NAME, or is a file such as qb-cpg-request-NAME-data.
func connectionOf(path string) string {
	entry, _, _ := strings.Cut(strings.TrimPrefix(path, shmDir+"/qb-"), "/")
	if m := flatFile.FindStringSubmatch(entry); m != nil {
		return m[1]
	}
	return entry
}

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
// in the middle of a handshake, before it could name the files. Their names hold
// both pids, if the two share a pid namespace.
func removeOrphans(daemon int) {
	pids := fmt.Sprintf("%d-%d-", daemon, os.Getpid())
	paths, _ := filepath.Glob(shmDir + "/qb-*" + pids + "*")
	paths = slices.DeleteFunc(paths, func(path string) bool { return !strings.HasPrefix(connectionOf(path), pids) })
	if len(paths) > 0 && daemon != 0 && daemon != os.Getpid() && hasExited(daemon) {
		for _, path := range paths {
			if _, used := inUse.Load(connectionOf(path)); !used {
				_ = os.RemoveAll(path)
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
	return isExiting(pid)
}

// isExiting is for a busy machine, where the rest of an exit can take any time. The kernel
// marks a process as exiting before it closes its sockets.
func isExiting(pid int) bool {
	const flagsField, exiting = 6, 0x4 // after the name; PF_EXITING
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) <= flagsField {
		return errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	return flags&exiting != 0
}
