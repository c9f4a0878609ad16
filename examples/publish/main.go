// Publish sends messages to a corosync group, and exits with 0 only if all that
// it sent were delivered back.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

func main() {
	var group cli.GroupFlag
	var file *string
	var declared *flag.FlagSet
	cli.Command{
		Name: "publish",
		Args: "GROUP [TEXT...]",
		About: "Sends each TEXT, or the file, or else each line of stdin, to a corosync group.\n" +
			"Exits with 0 only if all that it sent was delivered back. Nothing is sent twice.",
		LongRunning: true,
		Flags: func(flags *flag.FlagSet) {
			declared = flags
			group.Declare(flags)
			flags.Func("file", "send the file `F` as one message; - is stdin", func(name string) error {
				file = &name
				return nil
			})
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			name, err := group.Name(args)
			if err != nil {
				return err
			}
			cli.WarnIfUnquoted(env, name)
			if before := os.Args[:len(os.Args)-len(args)]; before[len(before)-1] != "--" {
				if err := refuseLateFlags(declared, args[1:]); err != nil {
					return err
				}
			}
			if err := group.CheckJoin(env, name); err != nil {
				return err
			}
			next, err := openInput(file, args[1:])
			if err != nil {
				return err
			}
			s, err := publish(ctx, env, name, next)
			return conclude(env, s, err, file == nil && len(args) == 1)
		},
	}.Main(os.Args[1:])
}

// A summary is what -json prints at the end.
type summary struct {
	Sent        uint64 `json:"sent"`
	Delivered   uint64 `json:"delivered"`
	Lost        uint64 `json:"lost"`
	Unconfirmed uint64 `json:"unconfirmed"`
}

// refuseLateFlags keeps a misplaced flag from being sent as a message.
func refuseLateFlags(flags *flag.FlagSet, texts []string) error {
	for _, text := range texts {
		name, _, _ := strings.Cut(strings.TrimLeft(text, "-"), "=")
		if strings.HasPrefix(text, "-") && flags.Lookup(name) != nil {
			return cli.BadUsage(text + " must come before GROUP; to send it as text, put -- before GROUP")
		}
	}
	return nil
}

func publish(ctx context.Context, env *cli.Env, name string, next input) (summary, error) {
	g, err := cpg.Join(ctx, name, &cpg.Config{IPC: env.IPC, SendOnly: true})
	if err != nil {
		return summary{}, err
	}
	err = sendAll(ctx, env, g, next)

	// A leave tells the members that all went well.
	finish := g.Leave
	if err != nil && !errors.Is(err, context.Canceled) {
		finish = g.Flush
	}
	leaving, cancel := cli.GraceContext(ctx)
	defer cancel()
	if err := finish(leaving); err != nil {
		env.Log.Warn("could not finish cleanly", "cause", err)
	}
	_ = g.Close() // which settles the counts
	stats := g.Stats()
	return summary{stats.MessagesSent, stats.MessagesSent - stats.Lost - stats.Unconfirmed, stats.Lost, stats.Unconfirmed}, err
}

// conclude decides on success. A signal is the usual way to stop reading lines
// from stdin. With texts or a file, it is a failure if some are still unsent.
func conclude(env *cli.Env, s summary, failure error, endless bool) error {
	if errors.Is(failure, context.Canceled) {
		if failure = fmt.Errorf("interrupted before the end of the input, after %d messages", s.Sent); endless {
			env.Log.Info(failure.Error())
			failure = nil
		}
	}
	if failure == nil && s.Delivered < s.Sent {
		failure = fmt.Errorf("%d of %d messages were delivered back; %d were lost, and %d may or may not have reached the group",
			s.Delivered, s.Sent, s.Lost, s.Unconfirmed)
	}
	if env.JSON {
		return errors.Join(failure, cli.PrintJSON(s))
	}
	return failure
}

// sendAll goes on after a loss, so that a long-running pipe outlives the daemon.
func sendAll(ctx context.Context, env *cli.Env, g *cpg.Group, next input) error {
	for {
		batch, inputErr := next(ctx, g)
		for len(batch) > 0 {
			n, err := g.SendBatch(ctx, batch)
			batch = batch[n:]
			var losses *cpg.LossError
			if errors.As(err, &losses) {
				env.Log.Warn(losses.Error())
			} else if err != nil {
				return err
			}
		}
		if errors.Is(inputErr, io.EOF) {
			return nil
		} else if inputErr != nil {
			return inputErr
		}
	}
}
