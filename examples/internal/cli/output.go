package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// Printf writes to stdout at once.
func Printf(format string, args ...any) error {
	_, err := fmt.Printf(format, args...)
	return err
}

// PrintJSON writes v to stdout at once, as one line.
func PrintJSON[T any](v T) error {
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

// Timestamp formats the time of a line: RFC 3339, with milliseconds. It begins a
// line for people, and is the last field of one in JSON, named "time".
func Timestamp(t time.Time) string { return t.Format("2006-01-02T15:04:05.000Z07:00") }

// Ring is a ring id in JSON.
type Ring struct {
	Node ipc.NodeID `json:"node"`
	Seq  uint64     `json:"seq"`
}

// Member is a group's member in JSON.
type Member struct {
	Node ipc.NodeID `json:"node"`
	PID  uint32     `json:"pid"`
}

// Members returns a group's members as they are printed, or nil for none.
func Members(members []cpg.Member) (list []Member) {
	for _, m := range members {
		list = append(list, Member(m))
	}
	return list
}

// Escape makes bytes from the cluster safe for a terminal and for one line.
func Escape(s string) string {
	quoted := strconv.Quote(s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// A logHandler writes records to stderr for people: "name: message (k=v): cause".
type logHandler struct {
	name    string
	timed   bool
	journal bool // Each line begins with its priority.
	attrs   []slog.Attr
}

var priorities = map[slog.Level]string{slog.LevelError: "<3>", slog.LevelWarn: "<4>"}

func (*logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h *logHandler) WithGroup(string) slog.Handler                  { return h }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logHandler{h.name, h.timed, h.journal, slices.Concat(h.attrs, attrs)}
}

func (h *logHandler) Handle(_ context.Context, r slog.Record) error {
	r = r.Clone()
	r.AddAttrs(h.attrs...)
	var details []string
	cause := ""
	for a := range r.Attrs {
		if a.Key == "cause" {
			cause = ": " + a.Value.String()
		} else {
			details = append(details, a.String())
		}
	}
	line := h.name + ": " + r.Message
	if h.timed {
		line = Timestamp(r.Time) + " " + line
	}
	if h.journal {
		line = priorities[r.Level] + line
	}
	if details != nil {
		line += " (" + strings.Join(details, ", ") + ")"
	}
	_, err := fmt.Fprintln(os.Stderr, line+cause)
	return err
}
