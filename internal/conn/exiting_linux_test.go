package conn

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestAProcessIsExitingFromItsKillOn(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "300")
	require.NoError(t, cmd.Start())
	assert.False(t, isExiting(cmd.Process.Pid))
	require.NoError(t, cmd.Process.Kill())
	await.Until(t, "it is exiting, and has not been waited for", func() bool { return isExiting(cmd.Process.Pid) })
	require.Error(t, cmd.Wait())
	assert.True(t, isExiting(cmd.Process.Pid))
}
