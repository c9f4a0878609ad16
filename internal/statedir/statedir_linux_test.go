package statedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMakeMakesPrivateParentsAndRefusesAFile(t *testing.T) {
	parent := filepath.Join(t.TempDir(), "a")
	for range 2 {
		require.NoError(t, Make(parent+"/b/"))
	}
	for _, path := range []string{parent, parent + "/b"} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.ModeDir|0o700, info.Mode())
	}
	require.NoError(t, os.WriteFile(parent+"/file", nil, 0o600))
	assert.ErrorIs(t, Make(parent+"/file"), syscall.ENOTDIR)
	assert.ErrorIs(t, Make(parent+"/file/c"), syscall.ENOTDIR)
}

func TestADirectoryHasOneUserUntilClose(t *testing.T) {
	path := t.TempDir()
	_, err := Lock(path+"/missing", "replica")
	require.ErrorIs(t, err, fs.ErrNotExist)
	d, err := Lock(path, "replica")
	require.NoError(t, err)
	_, err = Lock(path, "replica")
	require.ErrorIs(t, err, fs.ErrExist)
	assert.ErrorContains(t, err, "another replica is using "+path)

	inChild, err := syscall.Dup(int(d.file.Fd()))
	require.NoError(t, err)
	defer syscall.Close(inChild)
	require.NoError(t, d.Close())
	d, err = Lock(path, "replica")
	require.NoError(t, err)
	assert.NoError(t, d.Close())
}

func TestReplaceLeavesTheOldOrTheNewContent(t *testing.T) {
	t.Chdir(t.TempDir())
	d, err := Lock(".", "replica")
	require.NoError(t, err)
	defer d.Close()
	t.Chdir(t.TempDir())
	content := func() string {
		b, err := os.ReadFile(d.Path("file"))
		require.NoError(t, err)
		return string(b)
	}
	require.NoError(t, os.WriteFile(d.Path(newFile), []byte("left by a crash"), 0o600))
	require.NoError(t, d.Replace("file", []byte("first"), false))
	assert.Equal(t, "first", content())
	require.NoError(t, d.Replace("file", []byte("2nd"), true))
	names, err := d.List()
	require.NoError(t, err)
	assert.Equal(t, []string{"file"}, names)

	require.NoError(t, os.Mkdir(d.Path(newFile), 0o700))
	assert.Error(t, d.Replace("file", []byte("third"), true))
	assert.Equal(t, "2nd", content())
}

func TestContentIsSyncedBeforeItsNameAndEachNameAfterItIsMade(t *testing.T) {
	root := t.TempDir()
	var synced []string // Each has the path, and the content or the names at that moment.
	defer func(old func(*os.File) error) { fsync = old }(fsync)
	fsync = func(f *os.File) error {
		content, _ := os.ReadFile(f.Name())
		names, _ := f.Readdirnames(0)
		synced = append(synced, "."+strings.TrimPrefix(f.Name(), root)+" has "+string(content)+strings.Join(names, " "))
		return nil
	}
	require.NoError(t, Make(root+"/a/b"))
	assert.Equal(t, []string{". has a", "./a has b"}, synced[1:])
	synced = nil
	require.NoError(t, Make(root+"/a/b"))
	d, err := Lock(root+"/a/b", "replica")
	require.NoError(t, err)
	defer d.Close()
	require.NoError(t, d.Replace("file", []byte("first"), false))
	require.NoError(t, d.Replace("file", []byte("second"), true))
	assert.Equal(t, []string{"./a has b", "./a/b/new has second", "./a/b has file"}, synced)

	fsync = func(*os.File) error { return syscall.EIO }
	assert.ErrorIs(t, d.Replace("file", nil, true), syscall.EIO)
	assert.ErrorIs(t, Make(root+"/c"), syscall.EIO)
}
