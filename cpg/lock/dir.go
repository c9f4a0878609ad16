package lock

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/internal/statedir"
	"github.com/go-corosync/corosync/ipc"
)

// The files of a space, which docs/locks.md specifies. Each is one line of fields,
// the first of which is the version of the format.
const (
	tokensFile  = "tokens"
	holdersFile = "holders"
	dirVersion  = "1"

	// maxMark is far above every floor, and far enough below the end of the range.
	maxMark = 7 << 61
)

// A dir is a space's own directory within [Config.Dir]. It is locked while it is open.
type dir struct {
	*statedir.Dir
	boot    string
	written saved
}

// spaceID returns a short name for a space that no other space has.
func spaceID(name string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(name))) }

// bootID returns a name that is new after each start of the kernel.
func bootID() (string, error) {
	if runtime.GOOS != "linux" {
		return "", errors.ErrUnsupported
	}
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text)), err
}

// openDir opens a space's directory, and reads what an earlier process has left there.
func openDir(parent, name string) (*dir, error) {
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(parent, fmt.Sprintf("%.64s-%s", url.PathEscape(name), spaceID(name)))
	if err := statedir.Make(path); err != nil {
		return nil, err
	}
	d := &dir{boot: boot}
	if d.Dir, err = statedir.Lock(path, "member of this space"); err != nil {
		return nil, err
	}
	if err := errors.Join(d.readTokens(), d.readHolders()); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// read returns the fields that follow a file's version, or none if it does not exist.
func (d *dir) read(name string, atLeast int) ([]string, error) {
	text, err := os.ReadFile(d.Path(name))
	fields := strings.Fields(string(text))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case len(fields) <= atLeast || !strings.HasSuffix(string(text), "\n"):
		return nil, d.damaged(name, errors.New("it is cut short"))
	case fields[0] != dirVersion:
		return nil, fmt.Errorf("%w: %s has version %.16q of the format, and this program knows only %s",
			errors.ErrUnsupported, d.Path(name), fields[0], dirVersion)
	}
	return fields[1:], nil
}

func (d *dir) damaged(name string, err error) error {
	return fmt.Errorf("%s is damaged: %w", d.Path(name), err)
}

func (d *dir) readTokens() error {
	fields, err := d.read(tokensFile, 1)
	if fields == nil {
		return err
	}
	if d.written.mark, err = strconv.ParseUint(fields[0], 10, 64); err != nil {
		return d.damaged(tokensFile, err)
	}
	if d.written.mark > maxMark {
		return d.damaged(tokensFile, errors.New("no token is that high"))
	}
	return nil
}

// readHolders ignores a record from an earlier boot, which no holder has outlived.
func (d *dir) readHolders() error {
	name := holdersFile + "." + d.boot
	files, _ := d.List()
	for _, file := range files {
		if strings.HasPrefix(file, holdersFile+".") && file != name {
			_ = d.Remove(file) // It does no harm if it stays.
		}
	}
	fields, err := d.read(name, 2)
	if fields == nil {
		return err
	}
	if d.written.origin, err = strconv.ParseUint(fields[0], 10, 64); err != nil {
		return d.damaged(name, err)
	}
	for _, field := range fields[1:] {
		node, err := strconv.ParseUint(field, 10, 32)
		if err != nil {
			return d.damaged(name, err)
		}
		d.written.holders = append(d.written.holders, ipc.NodeID(node))
	}
	return nil
}

// write brings the files up to date. The record matters only within one boot, so it
// is not synced.
func (d *dir) write(s saved) (err error) {
	if s.origin != d.written.origin || !slices.Equal(s.holders, d.written.holders) {
		name, line := holdersFile+"."+d.boot, fmt.Sprintf("%s %d", dirVersion, s.origin)
		for _, node := range s.holders {
			line += fmt.Sprintf(" %d", node)
		}
		if len(s.holders) > 0 {
			err = d.Replace(name, []byte(line+"\n"), false)
		} else if err = d.Remove(name); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		if err != nil {
			return err
		}
		d.written.origin, d.written.holders = s.origin, s.holders
	}
	if s.mark != d.written.mark {
		if err := d.Replace(tokensFile, fmt.Appendf(nil, "%s %d\n", dirVersion, s.mark), true); err != nil {
			return err
		}
		d.written.mark = s.mark
	}
	return nil
}

func (d *dir) close() {
	if d != nil {
		_ = d.Close() // Each write has had its own error.
	}
}
