package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

type keyMap interface {
	Entries(ctx context.Context, prefix string) iter.Seq2[cmap.Entry, error]
	Close() error
}

func openMap(ctx context.Context, config *ipc.Config, prefix string) (keyMap, error) {
	if prefix == "stats" || strings.HasPrefix(prefix, "stats.") {
		return cmap.OpenStats(ctx, config)
	}
	return cmap.Open(ctx, config)
}

func printKeys(ctx context.Context, env *cli.Env, timeout time.Duration, prefix string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	m, err := openMap(ctx, &env.IPC, prefix)
	if err != nil {
		return err
	}
	defer m.Close()
	for e, err := range m.Entries(ctx, prefix) {
		switch {
		case errors.Is(err, cmap.ErrBadKey):
			err = cli.BadUsage(err.Error())
		case err != nil:
		case env.JSON:
			err = printKeyJSON(e)
		default:
			err = cli.Printf("%s (%v) = %s\n", e.Key, e.Value.Type(), cli.Escape(e.Value.String()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type keyJSON[T json.Number | string | []byte] struct {
	Key   string `json:"key"`
	Type  string `json:"type"`
	Value T      `json:"value"`
	// Data is a string's exact bytes, if JSON cannot hold them as text.
	Data []byte `json:"data,omitempty"`
}

// printKeyJSON gives binary data in base64, and NaN and infinities as strings.
func printKeyJSON(e cmap.Entry) error {
	typ, text := e.Value.Type(), e.Value.String()
	if data, err := cmap.As[[]byte](e.Value); err == nil {
		return cli.PrintJSON(keyJSON[[]byte]{Key: e.Key, Type: typ.String(), Value: data})
	}
	if typ != cmap.TypeString && json.Valid([]byte(text)) {
		return cli.PrintJSON(keyJSON[json.Number]{Key: e.Key, Type: typ.String(), Value: json.Number(text)})
	}
	line := keyJSON[string]{Key: e.Key, Type: typ.String(), Value: text}
	if !utf8.ValidString(text) {
		line.Data = []byte(text)
	}
	return cli.PrintJSON(line)
}
