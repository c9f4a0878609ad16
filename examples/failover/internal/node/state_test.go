package node

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
)

const (
	settingsV1 = `{"version":1,"informed_of":["db"],"settings":{"drain/2":{"token":"150994945","on":true},"move/web":{"token":"150994946","node":3},
		"unguarded/db":{"token":"7","on":true,"digest":"0f"}},
		"left":{"db":{"Name":"db","Nodes":["node1","2"],"Failback":true,"With":"disk","Avoid":["web"],"Monitor":"true","MonitorEvery":1,"Grace":2,
			"Timeouts":{"":3,"stop":4},"MaxFailures":5,"StableAfter":6,"Delay":7,"Resources":[
			{"Agent":"ocf:test:Fake","Params":{"id":"a"},"Address":"","Interface":"","Unit":"","Command":null,"Stop":""},
			{"Agent":"","Params":null,"Address":"10.77.0.50/24","Interface":"eth0","Unit":"","Command":null,"Stop":""},
			{"Agent":"","Params":null,"Address":"","Interface":"","Unit":"db.service","Command":null,"Stop":""},
			{"Agent":"","Params":null,"Address":"","Interface":"","Unit":"","Command":["sleep","9"],"Stop":"true"}]}}}` + "\n"
	historyV1 = `{"version":1,"history":[{"time":"2026-12-31T20:13:31Z","node":1,"kind":"stopped","service":"web","why":"it is disabled"}]}` + "\n"
)

func openWith(t *testing.T, settings, history string) (*state, error) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "serve"), fstest.MapFS{settingsFile: {Data: []byte(settings)}, historyFile: {Data: []byte(history)}}))
	return openState(t.Context(), Options{Path: "file", Config: new(config.Config), StateDir: dir}, slog.New(slog.DiscardHandler))
}

func TestVersion1OfTheStateOpensAndIsWrittenAgainAsItWas(t *testing.T) {
	s, err := openWith(t, settingsV1, historyV1)
	require.NoError(t, err)
	assert.Equal(t, policy.Settings{
		policy.Drain(2): {Token: 150994945, On: true}, policy.Move("web"): {Token: 150994946, Node: 3}, policy.Unguarded("db"): {Token: 7, On: true, Digest: "0f"},
	}, s.settings)
	require.NoError(t, os.RemoveAll(s.path))
	require.NoError(t, s.storeSettings(s.stored))
	s.storeHistory()
	for file, want := range map[string]string{settingsFile: settingsV1, historyFile: historyV1} {
		got, err := os.ReadFile(s.Path(file))
		require.NoError(t, err)
		assert.JSONEq(t, want, string(got))
	}
}

func TestTheSettingsOfAnotherProcessOnTheNodeCountButAreNotTakenAsStored(t *testing.T) {
	serve, err := openWith(t, settingsV1, historyV1)
	require.NoError(t, err)
	one := &config.Config{Services: []*config.Service{{Name: "web"}}}
	s, err := openState(t.Context(), Options{Config: one, StateDir: filepath.Dir(serve.path)}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	assert.True(t, s.settings[policy.Drain(2)].On)
	assert.Empty(t, s.stored)
}

func TestSettingsThatCannotBeReadAreRefusedButAHistoryIsNot(t *testing.T) {
	for settings, says := range map[string]string{settingsV1[:40]: "settings is damaged", "": "settings is damaged", `{"version":2}`: "has version 2"} {
		_, err := openWith(t, settings, historyV1)
		assert.ErrorContains(t, err, says)
	}
	s, err := openWith(t, settingsV1, historyV1[:40])
	require.NoError(t, err)
	assert.Empty(t, s.history())
	assert.Len(t, s.settings, 3)
}
