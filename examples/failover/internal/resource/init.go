package resource

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// runInit runs this program as a child of pid 1, passes signals on, and exits with its status.
// The daemon itself cannot be pid 1. The orphans of agents would stay as zombies, which look
// alive to a stop, and the guard could neither kill it nor outlive it.
func runInit(name string) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	daemon, err := syscall.ForkExec(self, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: as pid 1 it needs /proc to be mounted: %v\n", name, err)
		os.Exit(1)
	}
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		for {
			var status syscall.WaitStatus
			if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == daemon {
				ended <- status
			} else if errors.Is(err, syscall.ECHILD) {
				return
			}
		}
	}()
	for {
		select {
		case sig := <-signals:
			_ = syscall.Kill(daemon, sig.(syscall.Signal))
		case status := <-ended:
			for anyFileHas("/proc/[0-9]*/cmdline", guardName+"\x00") {
				time.Sleep(50 * time.Millisecond)
			}
			if status.Signaled() {
				os.Exit(128 + int(status.Signal()))
			}
			os.Exit(status.ExitStatus())
		}
	}
}
