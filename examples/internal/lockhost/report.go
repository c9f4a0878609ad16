package lockhost

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/ipc"
)

// A Report is a line of a service's output.
type Report struct {
	Kind     string       `json:"kind"`
	Service  string       `json:"service,omitzero"`
	View     view.ID      `json:"view,omitzero"`
	Quorate  *bool        `json:"quorate,omitzero"`
	Members  []cli.Member `json:"members,omitzero"`
	Excluded []cli.Member `json:"excluded,omitzero"`
	Fencing  []ipc.NodeID `json:"fencing,omitzero"`
	Node     ipc.NodeID   `json:"node,omitzero"`
	PID      int          `json:"pid,omitzero"`
	Token    uint64       `json:"token,omitzero,string"`
	Status   *int         `json:"status,omitzero"`
	Error    string       `json:"error,omitzero"`
	Time     string       `json:"time"`

	// Text begins the line for people, which goes on with the nodes and the error.
	Text string `json:"-"`
}

// A Reporter is a service's output. Lines that cannot be written are dropped: a
// full pipe must not keep a holder from being told of a loss, and a broken one
// must not get the node fenced.
type Reporter struct {
	// Log writes diagnostics to stderr.
	Log *slog.Logger

	flushLog func()
	stdout   *asyncWriter
	names    *cli.Names // nil for JSON
}

// NewReporter returns a Reporter, which must be closed.
func NewReporter(env *cli.Env) *Reporter {
	// Unlike ignoring the signal, this is not passed on to commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	r := &Reporter{stdout: newAsyncWriter()}
	r.Log, r.flushLog = logqueue.New(env.Log)
	if !env.JSON {
		r.names = cli.WatchNames(context.Background(), env)
	}
	return r
}

// LibraryLog returns the logger for the library. It leaves out which of corosync's services
// and which group a record is about, since an operator would take those for services of theirs.
func (r *Reporter) LibraryLog() *slog.Logger { return slog.New(withoutAttrs{r.Log.Handler()}) }

type withoutAttrs struct{ slog.Handler }

func (h withoutAttrs) WithAttrs([]slog.Attr) slog.Handler { return h }

func (r Report) line(names *cli.Names) string {
	line := r.Time + " " + r.Text
	if r.Node != 0 {
		line += " " + names.Node(r.Node)
	}
	for _, m := range r.Members {
		line += " " + names.Member(m)
	}
	for _, m := range r.Excluded {
		line += ", without " + names.Member(m)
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
	r.flushLog()
	if r.names != nil {
		r.names.Close()
	}
}

// Report prints a report to stdout, with its cause if there is one.
func (r *Reporter) Report(report Report, cause error) {
	report.Time = cli.Timestamp(time.Now())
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

// Event reports what has happened in the lock space, except what follows from this process's own leave.
func (r *Reporter) Event(e lock.Event) {
	if errors.Is(e.Err, ipc.ErrClosed) {
		return
	}
	switch e.Err = Explain(e.Err); e.Kind {
	case lock.Installed:
		report := Report{Kind: "view", View: e.View.ID, Quorate: &e.View.Quorate, Members: ViewMembers(e.View.Members), Fencing: append([]ipc.NodeID{}, e.Fencing...)}
		if report.Text = fmt.Sprintf("view %d is quorate, with", e.View.ID); !e.View.Quorate {
			report.Text = fmt.Sprintf("view %d is inquorate, with", e.View.ID)
		}
		report.Excluded = cli.Members(e.View.Excluded)
		r.Report(report, nil)
	case lock.Suspended:
		r.Report(Report{Kind: "suspended", Text: "suspended"}, e.Err)
	case lock.Disconnected:
		r.Report(Report{Kind: "disconnected", Text: "disconnected"}, e.Err)
	case lock.Overdue:
		r.Report(Report{Kind: "overdue", Members: cli.Members(e.Awaited), Text: "nothing is granted while waiting for"}, e.Err)
	case lock.Foreign:
		r.Report(Report{Kind: "foreign", Text: "foreign traffic"}, e.Err)
	case lock.Fenced:
		r.Report(Report{Kind: "fenced", Node: e.Node, Text: "fenced"}, nil)
	case lock.FenceFailed:
		r.Report(Report{Kind: "fence-failed", Node: e.Node, Text: "will try again to fence"}, e.Err)
	}
}

// Problem returns the text that a status shows beside a state that does not explain itself, or "".
func Problem(s lock.Status) string {
	if (s.State == lock.StateIncompatible || s.State == lock.StateWaiting || s.State == lock.StateFailing) && s.Err != nil {
		return Explain(s.Err).Error()
	}
	return ""
}

// ViewMembers returns a view's members as they are printed. It is never nil.
func ViewMembers(members []view.Member) []cli.Member {
	list := []cli.Member{}
	for _, m := range members {
		list = append(list, cli.Member(m.Member))
	}
	return list
}
