package lock

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
)

// Files are written by their paths, so only a sync fails once the directory's descriptor is closed.
func TestWhatMustOutlastAPowerCutIsSynced(t *testing.T) {
	due := core.Record{Lineage: 7, Holders: []core.Holder{{Node: 3, FenceDue: true}}}
	for name, c := range map[string]struct {
		before, after core.Saved
		want          error
	}{
		"the mark":             {after: core.Saved{Mark: 1}, want: os.ErrClosed},
		"the id":               {after: core.Saved{ID: 1}, want: os.ErrClosed},
		"the terms":            {after: core.Saved{Longest: core.Terms{StopTime: 1}}, want: os.ErrClosed},
		"a due fence":          {after: core.Saved{Due: due}, want: os.ErrClosed},
		"a fence that is done": {before: core.Saved{Due: due}, want: os.ErrClosed},
		"not the holders":      {after: core.Saved{Record: due}},
	} {
		d, err := openDir(t.TempDir(), "x")
		require.NoError(t, err)
		require.NoError(t, d.write(&c.before))
		d.close()
		for range 2 { // A write that has failed is made again in full.
			assert.ErrorIs(t, d.write(&c.after), c.want, name)
		}
	}
}
