package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMistypedFenceAgentIsNoticed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	const script = `#!/bin/sh
[ "$*" = "-o metadata" ] && echo '<resource-agent><parameters><parameter name="password"/><parameter name="ssl_secure"/></parameters></resource-agent>'`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "fence_test"), []byte(script), 0o700))
	assert.Equal(t, filepath.Join(dir, "fence_test"), Fence{Agent: "fence_test"}.Program())

	const node = "fence.agent = 'fence_test'\n[fence.node.x]\n"
	for text, says := range map[string]string{
		node + "password = 'hunter2'\nssl-secure = 1": "",
		node + "pasword = 'hunter2'":                  `has no setting "pasword"`,
		node + "action = 'status'":                    "",
		node + "help = true":                          "f:3: with help the agent would not fence",
		node + `password = '"hunter2"'`:               "quotes within its quotes",
		node + `password = "hunter2\naction=on"`:      "f:3: password has a line break",
		node + "password = 'hunter2 '":                "f:3: password has a line break, a space at its end",
		"\nfence.agent = 'fence_tset -p hunter2'":     `f:2: the fence agent "fence_tset" is not a program`,
		"fence.agent = 'true'":                        "-o metadata does not describe a fence agent",
	} {
		assertProblem(t, mustLoad(t, text).CheckFence(), says, text)
	}
}

func TestAMistypedFenceCommandIsNoticed(t *testing.T) {
	for says, commands := range map[string][]string{
		"": {
			"true", "/bin/sh -c 'exit 1'", "cd /; ./x", "exit 1", "if x; then y; fi", "for i in 1; do x; done", "! x", "{ x; }", "(x)", "f() { x; }; f", "f  () { x; }; f",
			"A=1 true", "A=1", "A='b c' true", "A=$(b c) true", "PATH=/opt x", "2>/dev/null true", `"$X" y`, "x$Y", "~/x", "# x\ntrue", "x || true", "tr\\\nue",
		},
		"is not found or not executable": {"no-such -p hunter2", " no-such", "P=hunter2 no-such <f", "/no/such; true", "/etc/passwd x"},
		"sh -n does not accept":          {"true 'hunter2", "if true"},
	} {
		for _, command := range commands {
			assertProblem(t, (&Config{Fence: Fence{Command: command}}).CheckFence(), says, command)
		}
	}
}

func TestFenceSettingsAreFoundByLabelOrID(t *testing.T) {
	f := Fence{Nodes: map[string]map[string]string{"x": {"ip": "a"}, "2": {"ip": "b"}}}
	assert.Equal(t, map[string]map[string]string{"x": {"ip": "a"}, "fd00::2": {"ip": "b"}}, f.Settings(twoNodes))
}
