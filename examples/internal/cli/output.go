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

// Escape makes bytes from the cluster safe for a terminal and for one line.
func Escape(s string) string {
	quoted := strconv.Quote(s)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// A logHandler writes records to stderr for people: "name: message (k=v): cause".
type logHandler struct {
	name  string
	attrs []slog.Attr
}

func (*logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h *logHandler) WithGroup(string) slog.Handler                  { return h }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logHandler{h.name, slices.Concat(h.attrs, attrs)}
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
	if details != nil {
		line += " (" + strings.Join(details, ", ") + ")"
	}
	_, err := fmt.Fprintln(os.Stderr, line+cause)
	return err
}
