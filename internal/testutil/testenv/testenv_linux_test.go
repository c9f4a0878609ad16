package testenv_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// The test runs itself again, from a shell that ignores the signals.
func TestAProcessInheritsNoIgnoredSignal(t *testing.T) {
	// Signals from 32 on do not count. The C library reserves two, and make ignores those.
	const innerEnv, none = "TESTENV_TEST_INNER", `^SigIgn:\t\w{8}[08]0{7}\n$`
	ctx := await.Context(t)
	if os.Getenv(innerEnv) != "" {
		grep := func() *exec.Cmd { return exec.CommandContext(ctx, "grep", "SigIgn", "/proc/self/status") }
		require.NotRegexp(t, none, testenv.Run(t, grep()))
		assert.Regexp(t, none, testenv.Run(t, testenv.Isolate(grep())))
		return
	}
	const script = `trap '' HUP INT QUIT TERM PIPE USR1 TSTP TTIN TTOU; exec "$@"`
	inner := exec.CommandContext(ctx, "sh", "-c", script, "sh", testenv.Self(t), "-test.v", "-test.run=^"+t.Name()+"$")
	assert.Contains(t, testenv.Run(t, testenv.Isolate(inner, innerEnv+"=1")), "--- PASS")
}

func TestAProcessGetsOnlyTheEnvironmentThatItIsGiven(t *testing.T) {
	t.Setenv("LOCKD_TOKEN", "1")
	env := testenv.Run(t, testenv.Isolate(exec.CommandContext(await.Context(t), "env"), "GIVEN=yes"))
	assert.Contains(t, env, "GIVEN=yes\n")
	assert.NotContains(t, env, "LOCKD_TOKEN")
}
