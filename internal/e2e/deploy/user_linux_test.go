package deploy_test

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// as is a node, for a user with the given ids and supplementary group.
func as(t *testing.T, n *ipctest.Node, uid, gid, supplementary int) launcher {
	testenv.NeedsRoot(t)
	ids := []string{fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", gid), fmt.Sprint("--groups=", supplementary)}
	return func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := n.Command(ctx, "setpriv", slices.Concat(ids, []string{native(name)}, args)...)
		cmd.Dir = "/"
		return cmd
	}
}

const (
	admittedUID, admittedGID = 54321, 54322
	otherUID, otherGID       = 54331, 54332
)

func admitting(t *testing.T, abstract bool) *ipctest.Node {
	return oneNode(t, ipctest.Config{AbstractSockets: abstract, Settings: map[string]string{
		"uidgid.0.uid": fmt.Sprint(admittedUID),
		"uidgid.1.gid": fmt.Sprint(admittedGID),
	}})
}

func TestAUserWithoutUidgidIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	n := admitting(t, false)
	advice := []string{"corosync refuses uid 54331, gid 54332", `uidgid section with "uid: 54331" or "gid: 54332"`, "supplementary groups do not count"}
	as(t, n, otherUID, otherGID, otherGID).subscribe(t).fails(advice...)
	as(t, n, otherUID, otherGID, admittedGID).subscribe(t).fails(advice...)

	// The advice works. The node's /etc/corosync is not the host's.
	shell(t, n, `cd /etc/corosync; mkdir uidgid.d; printf 'uidgid {\nuid: 54331\n}\n' >uidgid.d/test`)
	require.NoError(t, n.Command(await.Context(t), "corosync-cfgtool", "-R").Run())
	as(t, n, otherUID, otherGID, otherGID).publish(t, nil)
}

func TestUidgidLetsAUserIn(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name     string
		uid, gid int
		abstract bool
	}{
		{"by uid, through an abstract name", admittedUID, otherGID, true},
		{"by gid, through a file", otherUID, admittedGID, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			n := admitting(t, tt.abstract)
			user := as(t, n, tt.uid, tt.gid, otherGID)
			c := user.subscribe(t)
			c.next("connected")
			c.receivesFrom(user)
			c.survivesCrash(n)
		})
	}
}
