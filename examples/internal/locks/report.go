package locks

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/fence"
	"github.com/go-corosync/corosync/ipc"
)

// A Report is a line of a service's output.
type Report struct {
	Kind    string       `json:"kind"`
	View    view.ID      `json:"view,omitzero"`
	Quorate *bool        `json:"quorate,omitzero"`
	Members []cli.Member `json:"members,omitzero"`
	Fencing []ipc.NodeID `json:"fencing,omitzero"`
	Node    ipc.NodeID   `json:"node,omitzero"`
	PID     int          `json:"pid,omitzero"`
	Token   uint64       `json:"token,omitzero,string"`
	Status  *int         `json:"status,omitzero"`
	Error   string       `json:"error,omitzero"`

	// Text begins the line for people, which goes on with the nodes and the error.
	Text string `json:"-"`
}

// A Reporter is a service's output. Lines that cannot be written are dropped: a
// full pipe must not keep a holder from being told of a loss, and a broken one
// must not get the node fenced.
type Reporter struct {
	// Log writes diagnostics to stderr.
	Log *slog.Logger

	stdout, stderr *asyncWriter
	names          *cli.Names // nil for JSON
}

// NewReporter returns a Reporter, which must be closed.
func NewReporter(env *cli.Env) *Reporter {
	// Unlike ignoring the signal, this is not passed on to commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	r := &Reporter{stdout: newAsyncWriter(), stderr: newAsyncWriter()}
	r.Log = slog.New(asyncHandler{env.Log.Handler(), r.stderr})
	if !env.JSON {
		r.names = cli.WatchNames(context.Background(), env)
	}
	return r
}

func (r Report) line(names *cli.Names) string {
	line := r.Text
	if r.Node != 0 {
		line += " " + names.Node(r.Node)
	}
	for _, m := range r.Members {
		line += fmt.Sprintf(" %s/%d", names.Node(m.Node), m.PID)
	}
	for _, node := range r.Fencing {
		line += ", must fence " + names.Node(node)
	}
	if r.Error != "" {
		line += ": " + r.Error
	}
	return line
}

// Close waits a moment for what has not been written.
func (r *Reporter) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r.stdout.close(ctx)
	r.stderr.close(ctx)
	if r.names != nil {
		r.names.Close()
	}
}

// Report prints a report to stdout, with its cause if there is one.
func (r *Reporter) Report(report Report, cause error) {
	if cause != nil {
		report.Error = cause.Error()
	}
	r.stdout.post(func() error {
		if r.names == nil {
			return cli.PrintJSON(report)
		}
		return cli.Printf("%s\n", report.line(r.names))
	})
}

// event reports an event, and what was wrong with a peer's bytes in it.
func (r *Reporter) event(e *view.Event, pending []fence.Action, unreadable error) {
	switch e.Kind {
	case view.Installed:
		report := Report{Kind: "view", View: e.View.ID, Quorate: &e.View.Quorate, Members: membersOf(e.View), Fencing: nodesOf(pending)}
		if report.Text = fmt.Sprintf("view %d is quorate, with", e.View.ID); !e.View.Quorate {
			report.Text = fmt.Sprintf("view %d is inquorate, with", e.View.ID)
		}
		r.Report(report, nil)
	case view.QuorumLost:
		r.Report(Report{Kind: "suspended", Text: "suspended"}, e.Err)
	case view.Disconnected:
		r.Report(Report{Kind: "disconnected", Text: "disconnected"}, e.Err)
	case view.Overdue:
		r.Report(Report{Kind: "overdue", Members: processesOf(e.Awaited), Text: "nothing is granted while waiting for"}, nil)
	case view.Foreign:
		unreadable = e.Err
	}
	if unreadable != nil {
		r.Report(Report{Kind: "foreign", Text: "foreign traffic"}, unreadable)
	}
}

func (r *Reporter) fence(node ipc.NodeID, err error) {
	if err != nil {
		r.Report(Report{Kind: "fence-failed", Node: node, Text: "will try again to fence"}, err)
	} else {
		r.Report(Report{Kind: "fenced", Node: node, Text: "fenced"}, nil)
	}
}
