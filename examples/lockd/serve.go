package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/examples/internal/metrics"
)

const defaultGrace = 10 * time.Second

var errNegativeGrace = errors.New("-grace must not be negative")

func serveCommand() cli.Command {
	var path, mode, socketGroup string
	var config lockhost.Config
	var metricsAddr metrics.Addr
	return cli.Command{
		Name:        "serve",
		About:       "Runs this node's lock daemon.",
		LongRunning: true,
		Flags: func(flags *flag.FlagSet) {
			flags.StringVar(&path, "listen", defaultSocket, "serve clients on the unix `SOCKET`")
			flags.StringVar(&socketGroup, "socket-group", "", "let the users in this `GROUP` use the socket")
			flags.StringVar(&mode, "mode", "", "the socket's permissions, in `OCTAL` (default: 0600, or 0660 with -socket-group)")
			flags.StringVar(&config.Group, "group", "lockd", "the corosync group `NAME`; each has locks of its own")
			flags.StringVar(&config.Dir, "state-dir", "", "keep the tokens' high-water mark and the record of holders in `DIR` (default: "+rootStateDir+" for root, and else SOCKET.state)")
			flags.DurationVar(&config.Grace, "grace", defaultGrace, "after a signal, give holders this `DURATION` to finish")
			lockhost.FenceFlag(flags, &config.Fence)
			metricsAddr.Flag(flags)
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if socketGroup != "" {
				mode = cmp.Or(mode, "0660")
			}
			perm, err := strconv.ParseUint(cmp.Or(mode, "0600"), 8, 9)
			switch {
			case len(args) > 0:
				return cli.BadUsage("serve takes no arguments")
			case path == "" || strings.HasPrefix(path, "@"):
				return cli.BadUsage("-listen must be the path of a socket file")
			case err != nil:
				return cli.BadUsage("-mode must be octal, from 0 to 0777")
			case config.Grace < 0:
				return cli.BadUsage(errNegativeGrace.Error())
			}
			env.ExtendExit(config.Grace)
			if _, err := new(cli.GroupFlag).Name([]string{config.Group}); err != nil {
				return err
			}
			// A request passes through five goroutines in turn. With a single thread, no
			// other thread has to be woken on the way.
			if os.Getenv("GOMAXPROCS") == "" {
				runtime.GOMAXPROCS(1)
			}
			// Most of the heap is locks, which live long, so it need not double between collections.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(50)
			}
			l, err := listen(path, fs.FileMode(perm))
			if err != nil {
				return err
			}
			if err := giveToGroup(path, socketGroup); err != nil {
				return errors.Join(fmt.Errorf("-socket-group: %w", err), l.Close())
			}
			if config.Dir, err = stateDir(config.Dir, path); err != nil {
				return errors.Join(err, l.Close())
			}
			report := lockhost.NewReporter(env)
			defer report.Close()
			if config.Fence.Command != "" {
				if err := lockhost.CheckFenceCommand(config.Fence.Command); err != nil {
					report.Log.Error("no fence can succeed until this is mended", "cause", err)
				}
			}
			member := lockhost.NewMember(env, config, report)
			stop, err := serveMetrics(metricsAddr, report.Log, member, config.Fence)
			if err != nil {
				return errors.Join(err, l.Close())
			}
			defer stop()
			return serve(ctx, report.Log, l, member)
		},
	}
}

// giveToGroup changes a file's group, unless the name is empty.
func giveToGroup(path, name string) error {
	if name == "" {
		return nil
	}
	if _, err := strconv.Atoi(name); err != nil {
		group, err := user.LookupGroup(name)
		if err != nil {
			return err
		}
		name = group.Gid
	}
	id, _ := strconv.Atoi(name)
	return os.Lchown(path, -1, id)
}

// listen takes over a socket that a dead daemon has left, and nothing else.
func listen(path string, perm fs.FileMode) (*net.UnixListener, error) {
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists, and is not a socket", path)
		}
		c, err := net.Dial("unix", path)
		if err == nil {
			_ = c.Close()
			return nil, fmt.Errorf("another program is listening on %s", path)
		}
		if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // or else Listen tells what is wrong
		}
	}
	// A chmod would come too late for a client that connects at once.
	defer syscall.Umask(syscall.Umask(int(0o777 &^ perm)))
	return net.ListenUnix("unix", &net.UnixAddr{Name: path})
}
