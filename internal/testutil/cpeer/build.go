package cpeer

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// The source is in testdata because the go command takes a C file beside Go
// files for cgo.
//
//go:embed testdata/peer.c
var source []byte

// program compiles the peer, once for the process. It keeps the result in
// memory, so that no file outlives the test that needed it.
var program = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "cpeer")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "peer")
	ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
	defer cancel()
	if err := Compile(ctx, source, path); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// Compile builds a libcpg program from its source.
func Compile(ctx context.Context, source []byte, path string) error {
	cmd := exec.CommandContext(ctx, "gcc", "-O2", "-Wall", "-o", path, "-x", "c", "-", "-lcpg")
	cmd.Stdin = bytes.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build a libcpg program, which needs the packages gcc and libcpg-dev: %w\n%s", err, out)
	}
	return nil
}

// install puts the peer's executable in dir, and returns its path.
func install(dir string) (string, error) {
	code, err := program()
	if err != nil {
		return "", err
	}
	// A child that was forked while the file is open for writing would make
	// running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(dir, "cpeer")
	return path, os.WriteFile(path, code, 0o755)
}
