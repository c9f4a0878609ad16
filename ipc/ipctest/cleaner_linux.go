package ipctest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// cleanerScript cleans up when its input ends. Until then each line is the pid
// of a process on a new node. Its argument is the cluster's directory.
//
// A node's processes are those in its UTS namespace, which they keep even if
// they make other namespaces of their own. The script holds that namespace open,
// or else the kernel could give its identity to somebody else's.
const cleanerScript = `
trap '' HUP INT TERM PIPE
dir=$1
echo ready

fd=3 fds=
while read -r pid; do
	if command eval "exec $fd</proc/$pid/ns/uts"; then
		fds="$fds $fd" fd=$((fd + 1))
		echo ok
	else
		echo failed
	fi
done

found=yes
while [ "$found" ]; do
	found=
	for proc in /proc/[0-9]*; do
		for fd in $fds; do
			if [ "$proc/ns/uts" -ef "/proc/self/fd/$fd" ]; then
				kill -KILL "${proc#/proc/}" 2>/dev/null && found=yes
			fi
		done
	done
	[ -z "$found" ] || sleep 0.01
done

status=0
for note in "$dir"/shm/qb-*; do
	[ ! -e "$note" ] || rm -rf /dev/shm/${note##*/} || status=1
done
rm -rf "$dir" && exit $status
`

// A cleaner is the process that cleans up after a cluster. Close and the death
// of the test process look the same to it, so there is one way of cleaning up.
type cleaner struct {
	*script
	dir string
}

// startCleaner also makes the cluster's directory, once the cleaner is there to
// remove it. The name is short, for the sockets in it, but cannot be guessed.
func startCleaner() (*cleaner, error) {
	dir := "/tmp/ipctest." + rand.Text()[:16]
	s, err := startScript(detached("sh", "-c", cleanerScript, "cleaner", dir))
	if err != nil {
		return nil, fmt.Errorf("start the process that cleans up: %w", err)
	}
	if err = os.Mkdir(dir, 0o700); err == nil {
		err = errors.Join(os.Mkdir(filepath.Join(dir, "shm"), 0o700), os.Chmod(dir, 0o755))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the cluster's directory: %w", err), s.end())
	}
	return &cleaner{script: s, dir: dir}, nil
}

// watchNode tells the cleaner to kill, when the cluster ends, every process on the
// same node as pid.
func (cl *cleaner) watchNode(pid int) error {
	if _, err := fmt.Fprintln(cl.stdin, pid); err != nil {
		return err
	}
	answer, err := cl.stdout.ReadString('\n')
	if err == nil && answer != "ok\n" {
		err = fmt.Errorf("cannot open /proc/%d/ns/uts", pid)
	}
	return err
}

// shmPatterns match a daemon's connections and its flight recorder in /dev/shm. Up to
// version 1.0.3, libqb puts the service and the kind of file before the pid.
func shmPatterns(pid int) []string {
	var patterns []string
	for _, kind := range []string{"", "corosync-", "*-request-", "*-response-", "*-event-", "*-control-"} {
		patterns = append(patterns, fmt.Sprintf("qb-%s%d-*", kind, pid))
	}
	return patterns
}

// watchShm tells the cleaner to remove, when the cluster ends, the files in
// /dev/shm that match a pattern.
func (cl *cleaner) watchShm(pattern string) error {
	return os.WriteFile(cl.patternFile(pattern), nil, 0o600)
}

// watchDaemon is watchShm for the files of one daemon.
func (cl *cleaner) watchDaemon(pid int) error {
	var errs []error
	for _, pattern := range shmPatterns(pid) {
		errs = append(errs, cl.watchShm(pattern))
	}
	return errors.Join(errs...)
}

// daemonExited narrows the patterns to the files that there are now, because
// the pid may go to another cluster's daemon before this cluster is closed. If
// that fails, the pattern stays.
func (cl *cleaner) daemonExited(pid int) {
	for _, pattern := range shmPatterns(pid) {
		paths, err := filepath.Glob("/dev/shm/" + pattern)
		for _, path := range paths {
			err = errors.Join(err, cl.watchShm(filepath.Base(path)))
		}
		if err == nil {
			_ = os.Remove(cl.patternFile(pattern))
		}
	}
}

// patternFile returns the file whose name tells the script what to remove from /dev/shm.
func (cl *cleaner) patternFile(pattern string) string { return filepath.Join(cl.dir, "shm", pattern) }
