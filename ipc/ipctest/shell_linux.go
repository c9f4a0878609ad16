package ipctest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// systemDirs hold the programs that an ordinary user's PATH may lack.
var systemDirs = []string{"/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"}

// lookPath is exec.LookPath that also tries systemDirs.
func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	for _, dir := range systemDirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", err
}

// checkPrograms names the packages that must be installed first.
func checkPrograms() error {
	var errs []error
	for _, p := range []struct{ name, pkg string }{
		{"corosync", "corosync"},
		{"ip", "iproute2"},
		{"nsenter", "util-linux"},
		{"unshare", "util-linux"},
		{"mount", "mount (or util-linux)"},
	} {
		if _, err := lookPath(p.name); err != nil {
			errs = append(errs, fmt.Errorf("install the package %s: %w", p.pkg, err))
		}
	}
	return errors.Join(errs...)
}

// detached prepares one of the cluster's own processes. It gets a session of
// its own, out of reach of signals to the test's process group.
func detached(argv ...string) *exec.Cmd {
	path, err := lookPath(argv[0])
	return &exec.Cmd{
		Path:        path,
		Err:         err,
		Args:        argv,
		Dir:         "/",
		Env:         append(os.Environ(), "PATH="+os.Getenv("PATH")+":"+strings.Join(systemDirs, ":")),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// A script is a shell that prints a line when it is ready, and then lives until
// its input ends. That happens at the latest when the test process dies.
type script struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

// startScript returns the script once it is ready.
func startScript(cmd *exec.Cmd) (*script, error) {
	s := &script{cmd: cmd}
	cmd.Stderr = &s.stderr
	var err error
	if s.stdin, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, errors.Join(err, s.stdin.Close())
	}
	s.stdout = bufio.NewReader(stdout)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if _, err := s.stdout.ReadString('\n'); err != nil {
		if ended := s.end(); ended != nil {
			err = ended
		}
		return nil, err
	}
	return s, nil
}

// end closes the script's input, and waits for it to exit.
func (s *script) end() error {
	_ = s.stdin.Close() // fails only if it is closed already
	if err := s.cmd.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(s.stderr.Bytes()))
	}
	return nil
}
