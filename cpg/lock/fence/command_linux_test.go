package fence

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAProgramThatDoesNotExitByItselfHasNotFenced(t *testing.T) {
	assert.ErrorContains(t, Command("kill -KILL $$")(t.Context(), 1), "killed")
	missing := filepath.Join(t.TempDir(), "agent")
	assert.ErrorContains(t, runInGroup(t.Context(), exec.Command(missing)), missing)
}
