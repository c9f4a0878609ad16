package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/internal/statedir"
)

// This file keeps the settings and the history on the disk.

const (
	settingsFile, historyFile = "settings", "history"
	formatVersion             = 1
	maxHistory                = 2000
	// historyEvery is how often the history is written at most.
	historyEvery = time.Second
)

// stored is the content of either file, as JSON.
type stored struct {
	Version int `json:"version"`
	policy.Memory
	History []control.Event `json:"history,omitzero"`
}

// A state is this process's own directory within the state directory. It is locked while it is open.
type state struct {
	*statedir.Dir
	path string
	// These are as they were at the start. The second also has those of the other processes on this node.
	stored   policy.Memory
	settings policy.Settings
	writing  sync.Mutex

	mu     sync.Mutex
	events []control.Event
	timer  *time.Timer // It is nil unless events has yet to be written.
}

func defaultStateDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/failover", nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "failover"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local/state/failover"), err
}

// openState waits while another process has the directory.
func openState(ctx context.Context, o Options, log *slog.Logger) (s *state, err error) {
	parent, own := o.StateDir, "serve"
	if parent == "" {
		parent, err = defaultStateDir()
	}
	if o.Path == "" {
		own = "name-" + statedir.Name(o.Config.Services[0].Name)
	}
	path := filepath.Join(parent, own)
	s = &state{path: path}
	if err := cmp.Or(err, statedir.Make(path)); err != nil {
		return nil, fmt.Errorf("%w; give another directory with -state-dir", err)
	}
	warn := sync.OnceFunc(func() {
		log.Warn("waiting for another process on this node, which runs the same services", "dir", path)
	})
	for s.Dir, err = statedir.Lock(path, "failover"); errors.Is(err, fs.ErrExist); s.Dir, err = statedir.Lock(path, "failover") {
		warn()
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	settings, err := s.read(settingsFile)
	if err = cmp.Or(err, s.takeOverTokens(parent, o)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	history, err := s.read(historyFile)
	if err != nil {
		log.Warn("beginning a new history", "cause", err)
	}
	s.stored, s.settings, s.events = settings.Memory, settings.Settings, history.History
	// A process with other flags may have stored that maintenance is on.
	siblings, _ := os.ReadDir(parent)
	for _, sibling := range siblings {
		theirs, _ := s.read(filepath.Join("..", sibling.Name(), settingsFile)) // Its owner reports damage.
		s.settings = s.settings.Merge(theirs.Settings)
	}
	return s, nil
}

func (s *state) read(file string) (content stored, _ error) {
	data, err := os.ReadFile(s.Path(file))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return content, nil
	case err != nil:
		return content, err
	}
	if err := json.Unmarshal(data, &content); err != nil {
		return stored{}, fmt.Errorf("%s is damaged; if you remove it, the other nodes' copies count: %w", s.Path(file), err)
	}
	if content.Version != formatVersion {
		return stored{}, fmt.Errorf("%s has version %d of the format, and this program knows only %d", s.Path(file), content.Version, formatVersion)
	}
	return content, nil
}

// takeOverTokens gives a new lock space the highest token that the last release has stored for any of the services.
func (s *state) takeOverTokens(parent string, o Options) error {
	const file = "tokens"
	if _, err := os.Stat(s.Path(statedir.Name(spaceName))); err == nil {
		return nil
	}
	var highest uint64
	var content []byte
	for _, service := range o.Config.Services {
		var version, mark uint64
		data, _ := os.ReadFile(filepath.Join(parent, statedir.Name(control.OlderPrefix+service.Name), file)) // Most have none.
		if _, err := fmt.Sscan(string(data), &version, &mark); err == nil && mark > highest {
			highest, content = mark, data
		}
	}
	if content == nil {
		return nil
	}
	// The directory appears with its file, or not at all.
	dir, err := statedir.Open(s.Path("new"), "failover")
	if err != nil {
		return err
	}
	if err := errors.Join(dir.Replace(file, content, true), dir.Close()); err != nil {
		return err
	}
	return errors.Join(s.Rename("new", statedir.Name(spaceName)), s.Sync())
}

func (s *state) write(file string, content stored, sync bool) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if _, err := s.Reopen(); err != nil {
		return err
	}
	content.Version = formatVersion
	data, _ := json.Marshal(content) // All its types can be marshalled.
	return s.Replace(file, append(data, '\n'), sync)
}

func (s *state) storeSettings(m policy.Memory) error {
	return s.write(settingsFile, stored{Memory: m}, true)
}

func (s *state) history() []control.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *state) addHistory(events ...control.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, events...)
	if s.events = s.events[max(0, len(s.events)-maxHistory):]; s.timer == nil {
		s.timer = time.AfterFunc(historyEvery, s.storeHistory)
	}
}

func (s *state) storeHistory() {
	s.mu.Lock()
	s.timer = nil
	s.mu.Unlock()
	_ = s.write(historyFile, stored{History: s.history()}, false) // The other nodes have it too.
}

// close does not wait for a disk that hangs.
func (s *state) close() {
	done := make(chan struct{})
	go func() {
		s.storeHistory()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
}
