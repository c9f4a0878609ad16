package testenv

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Run returns what a command prints on both its outputs. It must succeed.
func Run(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(tb, err, "%q: %s", cmd.Args, out)
	return string(out)
}

// Self returns the path of the test's own program.
func Self(tb testing.TB) string {
	self, err := os.Executable()
	require.NoError(tb, err)
	return self
}

// Rerun runs the present test in another process, with a variable that tells it so. It returns
// the first line that the process gives to [Report].
func Rerun(tb testing.TB, env string) (*Process, string) {
	tb.Helper()
	p := Start(tb, nil, func(ctx context.Context) *exec.Cmd {
		cmd := Isolate(exec.CommandContext(ctx, Self(tb), "-test.run=^"+tb.Name()+"$"), env)
		_, err := cmd.StdinPipe() // It stays open until this process ends.
		require.NoError(tb, err)
		return cmd
	})
	return p, strings.TrimPrefix(p.Stdout.Expect("report: .*"), "report: ")
}

// Report gives a line to [Rerun], and then waits for as long as the first process lives.
func Report(line string) {
	fmt.Println("report:", line)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// BuildLimit bounds a go command, which may have to compile the standard library too.
const BuildLimit = 5 * time.Minute

// Build builds static commands for an architecture, from the directory source into dir.
func Build(source, dir, arch string, packages ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), BuildLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-buildvcs=false", "-o", dir + "/"}, packages...)...)
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %q for %s: %w\n%s", packages, arch, err, out)
	}
	return nil
}
