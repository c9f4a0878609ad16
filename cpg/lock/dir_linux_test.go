package lock

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
)

func TestAllButTheHoldersOutlastsABoot(t *testing.T) {
	parent, terms := t.TempDir(), core.Terms{Lease: 9, StopTime: 2, GuardDelay: 3, Guard: true, SharesLease: true}
	due := core.Record{Lineage: 7, Holders: []core.Holder{{Node: 3, Process: 0xa, Incarnation: 0xb, Terms: terms, FenceDue: true}}}
	saved := core.Saved{ID: 4, Mark: 5, Longest: terms, Due: due, Record: core.Record{Lineage: 7, Holders: []core.Holder{{Node: 1, Terms: core.Terms{Dir: 0xc}, Own: true}, due.Holders[0]}}}
	d, err := openDir(parent, "x")
	require.NoError(t, err)
	reopen := func() core.Saved {
		d.close()
		d, err = openDir(parent, "x")
		require.NoError(t, err)
		return d.written
	}
	defer func() { d.close() }()
	require.NoError(t, d.write(&saved))
	assert.Equal(t, saved, reopen())

	require.NoError(t, d.Rename(d.holders, holdersFile+".earlier"))
	saved.Record = due
	assert.Equal(t, saved, reopen())

	saved.Record, saved.Due = core.Record{}, core.Record{}
	require.NoError(t, d.write(&saved))
	assert.Equal(t, saved, reopen())
}
