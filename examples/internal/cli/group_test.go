package cli

import (
	"flag"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") } // The command line can still override it.

func TestAPrintedNameIsReadBack(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", `\`, "x", "00", "5c", "2d", `\x00`, `\x5c`, `\x2d`, "\x00", "\n", "\xff", "\xc3", "\u202e", "\ufffd", " "})
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOf(pieces).Draw(t, "name"), "")
		printed := FormatGroup(name)
		require.True(t, printable(printed), printed)
		require.Equal(t, name, parseGroup(printed))
	})
}

func logTo(b *strings.Builder) *Env { return &Env{Log: slog.New(slog.NewTextHandler(b, nil))} }

func TestWhichGroupAnArgumentNames(t *testing.T) {
	for _, c := range []struct {
		arg, want  string
		nul, warns bool
	}{
		{arg: `crmd\x00`, want: "crmd\x00"},
		{arg: `crmd\x00`, nul: true, want: "crmd\x00"},
		{arg: `crmd`, nul: true, want: "crmd\x00"},
		{arg: `crmdx00`, want: "crmdx00", warns: true},
		{arg: `domain\new`, want: `domain\new`},
		{arg: `by\x2dlabel`, want: `by\x2dlabel`},
		{arg: strings.Repeat(`\x01`, 128), want: strings.Repeat("\x01", 128)},
	} {
		var log strings.Builder
		got, err := (&GroupFlag{nul: c.nul}).Name([]string{c.arg})
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
		WarnIfUnquoted(logTo(&log), got)
		assert.Equal(t, c.warns, log.Len() > 0, c.arg)
	}
}

func TestAnotherProgramsGroupIsRefusedUnlessForced(t *testing.T) {
	for name, owner := range map[string]string{
		"crmd\x00": "Pacemaker", "stonith-ng\x00": "Pacemaker", "dlm:controld\x00": "dlm", "dlm:ls:gfs\x00": "dlm", "pve_dcdb_v1\x00": "Proxmox",
		"crmd": "Pacemaker", "crmd\x00more": "Pacemaker", "crmd2": "", "mycib\x00": "", "news\x00": "",
	} {
		var log strings.Builder
		err := new(GroupFlag).CheckJoin(logTo(&log), name)
		require.NoError(t, (&GroupFlag{force: true}).CheckJoin(logTo(&log), name))
		if owner == "" {
			assert.NoError(t, err)
			assert.Empty(t, log.String())
		} else {
			assert.Regexp(t, "belongs to "+owner+",.* -passive .* -force ", err)
			assert.Equal(t, 1, strings.Count(log.String(), "belongs to "+owner+","))
		}
	}
}
