package repocheck

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const version = "v0.9.9"

var history = flag.Bool("history", false, "install cpg/replica with the commit that it requires, from the git history")

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(await.Within(t, testenv.BuildLimit), command[0], command[1:]...)
	// Under a git hook, GIT_DIR and its like would lead git to the caller's repository.
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	cmd.Dir, cmd.Env = dir, slices.Concat(inherited, env)
	return testenv.Run(t, cmd)
}

func write(t *testing.T, name string, content []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, content, 0o644))
}

// offline returns the environment of a user whose module cache is empty, and who
// gets the dependencies from this machine's. Modules in proxy come first.
func offline(t *testing.T, proxy string) []string {
	run(t, root, nil, "go", "mod", "download")
	downloads := filepath.Join(strings.TrimSpace(run(t, root, nil, "go", "env", "GOMODCACHE")), "cache", "download")
	return []string{
		"GOPROXY=file://" + proxy + ",file://" + downloads, "GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local", "CGO_ENABLED=0",
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath",
	}
}

// buildREADME builds the README's program in a new module, which gets the
// library by the given commands.
func buildREADME(t *testing.T, env []string, commands ...[]string) string {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "main.go"), []byte(goBlocks(tree(t, "README.md")["README.md"])[0]))
	run(t, dir, env, "go", "mod", "init", "example.com/chat")
	for _, command := range commands {
		run(t, dir, env, command...)
	}
	run(t, dir, env, "go", "build")
	return filepath.Join(dir, "chat")
}

func requireSurvivesACrash(t *testing.T, program string) {
	node := testcluster.Start(t, &ipctest.Config{AbstractSockets: true}).Node(1)
	ctx, cancel := context.WithCancel(await.Context(t))
	defer cancel()
	cmd := testenv.Isolate(node.Command(ctx, program))
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stderr)
	// The library's log has a goroutine of its own, so its lines can come in any order with the program's.
	expect := func(patterns ...string) {
		for len(patterns) > 0 {
			require.True(t, lines.Scan(), "no lines for %q", patterns)
			patterns = slices.DeleteFunc(patterns, func(p string) bool { return regexp.MustCompile(p).MatchString(lines.Text()) })
		}
	}
	const hello = `1/\d+ says "hello"`
	expect(hello)
	require.NoError(t, node.Restart())
	expect("disconnected from corosync", hello)
	cancel()
	_ = await.Result(t, cmd.Wait) // it was killed
}

func TestItInstallsAsTheREADMESays(t *testing.T) {
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	requireSurvivesACrash(t, buildREADME(t, offline(t, t.TempDir()),
		[]string{"go", "mod", "edit", "-replace", module + "=" + checkout}, []string{"go", "mod", "tidy"}))
}

const commitAll = `git add .; git -c user.name=test -c user.email=test@example.com commit -qm test --allow-empty`

// publish makes a git repository of the checkout as it is. It returns that, and the
// environment in which the module's URL leads there.
func publish(t *testing.T) (repo string, env []string) {
	repo = t.TempDir()
	for name, content := range tree(t, "") {
		write(t, filepath.Join(repo, name), []byte(content))
	}
	env = append(offline(t, t.TempDir()), "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL="+os.DevNull,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	run(t, repo, env, "sh", "-ec", "git init -q; "+commitAll)
	return repo, env
}

func TestItInstallsFromAGitURL(t *testing.T) {
	repo, env := publish(t)
	run(t, repo, env, "git", "tag", version)
	program := buildREADME(t, env, []string{"go", "get", module + "/cpg@" + version})
	requireSurvivesACrash(t, program)
	assert.NotContains(t, run(t, filepath.Dir(program), env, "go", "mod", "graph"), "raft")
}

// A user's build ignores the replace line in the module's go.mod, and so gets the version
// of the root module that it requires. The manual's store must work with that. A checkout
// need not have that commit, so without -history the test requires the present one.
func TestPackageReplicaInstallsFromAGitURL(t *testing.T) {
	run(t, filepath.Join(root, "cpg/replica"), nil, "go", "mod", "tidy", "-diff") // This also downloads the dependencies.
	repo, env := publish(t)
	if *history {
		checkout, err := filepath.Abs(root)
		require.NoError(t, err)
		run(t, repo, env, "sh", "-ec", `git fetch -q "$0" HEAD; git reset -q --soft FETCH_HEAD; `+commitAll, checkout)
	} else {
		run(t, repo, env, "sh", "-ec", `git tag $1; go -C cpg/replica mod edit -require $0@$1; `+commitAll, module, version)
	}
	dir, files := t.TempDir(), tree(t, "_test.go")
	for _, name := range []string{"example_test.go", "example_linux_test.go"} {
		write(t, filepath.Join(dir, name), []byte(files["cpg/replica/"+name]))
	}
	run(t, dir, env, "go", "mod", "init", "example.com/store")
	run(t, dir, env, "go", "get", module+"/cpg/replica@latest")
	// Unlike go mod tidy, this needs nothing that only the dependencies' own tests import.
	assert.Contains(t, run(t, dir, env, "go", "test", "-mod=mod", "-v", "-vet=off"), "--- PASS: TestTheManualsStore")
}

func TestTheLibraryAndTheCommandsInstallFromAModuleZip(t *testing.T) {
	var archive bytes.Buffer
	zipped := zip.NewWriter(&archive)
	files := tree(t, "")
	for name, content := range files {
		if strings.HasPrefix(name, "internal/bench/peers/") || strings.HasPrefix(name, "cpg/replica/") {
			continue // A module's zip leaves out the modules inside it.
		}
		w, err := zipped.Create(module + "@" + version + "/" + name)
		require.NoError(t, err)
		_, err = w.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, zipped.Close())
	proxy, bin := t.TempDir(), t.TempDir()
	for name, content := range map[string]string{
		"list": version, version + ".info": `{"Version":"` + version + `"}`, version + ".mod": files["go.mod"], version + ".zip": archive.String(),
	} {
		write(t, filepath.Join(proxy, module, "@v", name), []byte(content))
	}
	env := append(offline(t, proxy), "GOBIN="+bin)
	requireSurvivesACrash(t, buildREADME(t, env, []string{"go", "get", module + "/cpg@" + version}))

	run(t, bin, env, "go", "install", module+"/examples/...@"+version)
	for _, command := range []string{"clusterinfo", "demo", "failover", "lockd", "publish", "quorumwatch", "subscribe"} {
		assert.Contains(t, run(t, bin, nil, "./"+command, "-h"), "usage: "+command)
		assert.Contains(t, run(t, bin, nil, "./"+command, "-version"), command+" "+version)
	}
	node := testcluster.Start(t, nil).Node(1)
	out, err := node.Command(await.Context(t), filepath.Join(bin, "publish"), "-json", "-give-up", "1m", "group", "text").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), `"delivered":1`)
}
