package repocheck

import (
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers lists the packages that users build, from the bottom up. Each may import
// only those before it.
var layers = []string{
	"internal/wire", "internal/fifo", "internal/errs", "internal/wait", "internal/logqueue", "internal/varint", "internal/statedir",
	"internal/shm", "internal/cpgwire", "internal/conn", "ipc", "internal/losslog", "internal/liveness",
	"internal/redial", "internal/version", "cpg", "quorum", "quorum/votequorum", "cfg/cmap", "cfg", "cpg/internal/viewhook", "cpg/view",
	"cpg/lock/internal/clock", "cpg/lock/internal/table", "cpg/lock/internal/core", "cpg/lock", "cpg/lock/fence",
	"internal/sim/accept", "internal/sim/model", "internal/sim", "ipc/ipctest",
	"cpg/replica/internal/format", "cpg/replica/internal/store", "cpg/replica/internal/apply", "cpg/replica/internal/core",
	"cpg/replica/internal/codec", "cpg/replica/internal/testhook", "cpg/replica",
}

// replicaMayImport lists what that module takes from outside itself and the standard library.
// Its users can have any release of the root module, so only packages whose API stays are there.
var replicaMayImport = []string{
	module + "/ipc", module + "/cpg", module + "/cfg/cmap", "golang.org/x/sys/unix",
	"go.etcd.io/raft/v3", "go.etcd.io/raft/v3/raftpb", "go.etcd.io/raft/v3/tracker", "google.golang.org/protobuf/proto",
	module + "/internal/logqueue", module + "/internal/statedir", module + "/internal/varint",
	"github.com/syndtr/goleveldb/leveldb/journal",
}

// mayUseUnsafe lists the files with system calls that x/sys does not wrap in the way that they need.
var mayUseUnsafe = []string{
	"cpg/lock/fence/process_linux.go", "cpg/lock/internal/clock/clock_linux.go", "examples/internal/child/sys_linux.go",
	"examples/failover/internal/resource/rtnetlink_linux.go",
}

func TestImportsPointOneWay(t *testing.T) {
	for name, source := range tree(t, ".go") {
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		require.NoError(t, err)
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		dir := path.Dir(name)
		layer := slices.Index(layers, dir)
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			ours, isOurs := strings.CutPrefix(imported, module+"/")
			first, _, _ := strings.Cut(imported, "/")
			allowed := true
			switch {
			case imported == "C":
				allowed = false
			case imported == "unsafe":
				allowed = dir == "internal/shm" || slices.Contains(mayUseUnsafe, name)
			case dir == "examples/internal/clitest": // only tests import it
				allowed = !strings.HasPrefix(ours, "internal/") || strings.HasPrefix(ours, "internal/testutil/")
			case strings.HasPrefix(dir, "examples/"): // The log queue and the state directory know nothing of corosync.
				allowed = !strings.HasPrefix(ours, "internal/") || ours == "internal/logqueue" || ours == "internal/statedir"
			case strings.HasPrefix(dir, "cpg/replica/examples/"):
				allowed = !strings.Contains(ours, "internal/")
			case strings.HasPrefix(dir, "cpg/replica") && !strings.HasPrefix(ours, "cpg/replica") && strings.Contains(first, "."):
				allowed = slices.Contains(replicaMayImport, imported)
			case layer >= 0 && isOurs:
				allowed = slices.Contains(layers[:layer], ours)
			case layer >= 0 && strings.Contains(first, "."):
				allowed = imported == "golang.org/x/sys/unix" || imported == "github.com/cenkalti/backoff/v4"
			}
			assert.True(t, allowed, "%s imports %s", name, imported)
		}
	}
}
