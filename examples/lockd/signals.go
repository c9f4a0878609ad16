package main

import (
	"bytes"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// This file makes run behave at a terminal as flock does. The keys' signals go to the
// command too, which decides what they mean. A shell ends its loop or script after
// Ctrl-C only if the program has died of SIGINT, and not if it has exited with 130.

// inForeground reports whether the keys of a terminal send their signals to this program.
func inForeground() bool {
	stat, _ := os.ReadFile("/proc/self/stat")
	// After the name, the third field is the process group and the sixth is the terminal's.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return len(fields) > 5 && bytes.Equal(fields[2], fields[5])
}

// dieOnCtrlC is for the time before the command starts.
func dieOnCtrlC() {
	if inForeground() {
		signal.Reset(syscall.SIGINT)
	}
}

// commandSignals are the signals other than SIGTERM that arrive while the command runs.
type commandSignals struct {
	caught chan os.Signal
	ctrlC  bool
}

func catchSignals() *commandSignals {
	s := &commandSignals{caught: make(chan os.Signal, 4)}
	signal.Reset(syscall.SIGINT) // It must no longer end the context.
	signal.Notify(s.caught, syscall.SIGINT, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(s.caught, syscall.SIGHUP)
	}
	return s
}

// asksForStop reports whether a signal is a planned stop, and not a key for the command.
func (s *commandSignals) asksForStop(sig os.Signal) bool {
	if sig == syscall.SIGHUP || !inForeground() {
		return true
	}
	s.ctrlC = s.ctrlC || sig == syscall.SIGINT
	return false
}

// passOnCtrlC does not return if Ctrl-C has ended the command.
func (s *commandSignals) passOnCtrlC(status int) {
	for len(s.caught) > 0 {
		s.asksForStop(<-s.caught)
	}
	if s.ctrlC && status == 128+int(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // Another thread may take the signal.
	}
}
