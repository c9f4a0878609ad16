package ipctest

import (
	"fmt"

	"github.com/go-corosync/corosync/internal/sim/model"
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Version

// A Version is a release of corosync that a simulated daemon can imitate.
type Version int

const (
	// Current is the installed corosync in a real cluster, and 3.1.7 in a
	// simulated one.
	Current Version = iota // current
	// Corosync30 is 3.0.4. It lacks quorum's node lists, and cfg's node status
	// and shutdown questions.
	Corosync30 // 3.0
	// Corosync24 is 2.4.6. It also lacks the statistics map and the reopening
	// of logs. A request that it does not know crashes it, as it would the real
	// one, and makes [Cluster.Close] fail. It names its files in /dev/shm as
	// libqb 1.0.3 does.
	Corosync24 // 2.4
	// Corosync303 is 3.0.3. Unlike 3.0.4, it does not mark the local node in a link's
	// status, and it accepts fewer expected votes than the members have.
	Corosync303 // 3.0.3
	// Corosync312 is 3.1.2. It reports a node's links without the gaps in their
	// numbers. Like 3.0, it crashes if a connection closes while two clients list
	// that connection's statistics.
	Corosync312 // 3.1.2
)

var versions = map[Version]model.Version{
	Current: model.V31, Corosync30: model.V30, Corosync24: model.V24, Corosync303: model.V303, Corosync312: model.V312,
}

func (v Version) check() error {
	if _, ok := versions[v]; !ok {
		return fmt.Errorf("%d is not a Version", int(v))
	}
	return nil
}
