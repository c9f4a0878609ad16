package lock

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/internal/statedir"
	"github.com/go-corosync/corosync/ipc"
)

// The files of a space, which docs/leases.md specifies. Each is one line of fields. The first
// is the version of the format, and from version 2 on the last is a checksum of the others.
const (
	tokensFile  = "tokens"
	termsFile   = "terms"
	holdersFile = "holders"
	fencesFile  = "fences"

	termsFormat  = "%d %d %d %t %t"
	holderFormat = "%d:%x:%x:%d:%d:%d:%t:%t:%t:%x:%t:%t"

	// maxMark is far above every floor, and far enough below the end of the range.
	maxMark = 7 << 61
)

// A dir is a space's own directory within [Config.Dir]. It is locked while it is open.
type dir struct {
	*statedir.Dir
	holders string // the name of that file in this boot
	written core.Saved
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
	d := &dir{holders: holdersFile + "." + boot}
	if d.Dir, err = statedir.Open(filepath.Join(parent, statedir.Name(name)), "member of this space"); err != nil {
		return nil, err
	}
	if err := errors.Join(d.readTokens(), d.readTerms(), d.readHolders()); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func withChecksum(line string) string {
	return fmt.Sprintf("%s %08x\n", line, crc32.ChecksumIEEE([]byte(line)))
}

// read returns a file's version, its first number and its further fields. The version is
// empty if the file does not exist.
func (d *dir) read(name string) (version string, number uint64, rest []string, _ error) {
	text, err := os.ReadFile(d.Path(name))
	fields := strings.Fields(string(text))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", 0, nil, nil
	case err != nil:
		return "", 0, nil, err
	case len(fields) < 2 || !strings.HasSuffix(string(text), "\n"):
		return "", 0, nil, d.damaged(name, errors.New("it is cut short"))
	case fields[0] == "2":
		if fields = fields[:len(fields)-1]; len(fields) < 2 || withChecksum(strings.Join(fields, " ")) != string(text) {
			return "", 0, nil, d.damaged(name, errors.New("its checksum is wrong"))
		}
	case fields[0] != "1":
		return "", 0, nil, fmt.Errorf("%w: %s has version %.16q of the format, and this program knows only 1 and 2",
			errors.ErrUnsupported, d.Path(name), fields[0])
	}
	if number, err = strconv.ParseUint(fields[1], 10, 64); err != nil {
		return "", 0, nil, d.damaged(name, err)
	}
	return fields[0], number, fields[2:], nil
}

func (d *dir) damaged(name string, err error) error {
	return fmt.Errorf("%s is damaged: %w", d.Path(name), err)
}

func (d *dir) readTokens() error {
	_, mark, rest, err := d.read(tokensFile)
	if d.written.Mark = mark; mark > maxMark || len(rest) > 0 {
		return d.damaged(tokensFile, errors.New("it does not hold a token"))
	}
	return err
}

func (d *dir) readTerms() error {
	version, id, rest, err := d.read(termsFile)
	if version == "" {
		return err
	}
	t := &d.written.Longest
	d.written.ID = id
	if _, err := fmt.Sscanf(strings.Join(rest, " "), termsFormat, &t.Lease, &t.StopTime, &t.GuardDelay, &t.Guard, &t.SharesLease); err != nil {
		return d.damaged(termsFile, err)
	}
	return nil
}

// readHolders ignores a record from an earlier boot, which no holder here has outlived. The
// due fences of other nodes count in any boot.
func (d *dir) readHolders() error {
	files, _ := d.List()
	for _, file := range files {
		if strings.HasPrefix(file, holdersFile+".") && file != d.holders {
			_ = d.Remove(file) // It does no harm if it stays.
		}
	}
	r, err := d.readRecord(d.holders)
	due, dueErr := d.readRecord(fencesFile)
	for _, h := range due.Holders {
		if !slices.Contains(r.Holders, h) {
			r.Lineage, r.Holders = due.Lineage, append(r.Holders, h)
		}
	}
	d.written.Record, d.written.Due = r, due
	return errors.Join(err, dueErr)
}

func (d *dir) readRecord(name string) (r core.Record, _ error) {
	version, lineage, fields, err := d.read(name)
	if version != "" && len(fields) == 0 {
		return r, d.damaged(name, errors.New("it is cut short"))
	}
	r.Lineage = lineage
	for _, field := range fields {
		var h core.Holder
		if version == "1" { // It has only nodes, and any of them may stand for the member that wrote it.
			var node uint64
			node, err = strconv.ParseUint(field, 10, 32)
			h = core.Holder{Node: ipc.NodeID(node), Incarnation: lineage + node, Own: true}
		} else {
			_, err = fmt.Sscanf(strings.ReplaceAll(field, ":", " "), strings.ReplaceAll(holderFormat, ":", " "),
				&h.Node, &h.Process, &h.Incarnation, &h.Lease, &h.StopTime, &h.GuardDelay, &h.Guard, &h.Fence, &h.SharesLease, &h.Dir, &h.Own, &h.FenceDue)
		}
		if err != nil {
			return r, d.damaged(name, err)
		}
		r.Holders = append(r.Holders, h)
	}
	return r, err
}

// writeRecord removes the file if the record is empty.
func (d *dir) writeRecord(name string, r core.Record, sync bool) error {
	if len(r.Holders) == 0 {
		if err := d.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if sync {
			return d.Sync()
		}
		return nil
	}
	line := fmt.Sprint("2 ", r.Lineage)
	for _, h := range r.Holders {
		line += fmt.Sprintf(" "+holderFormat, h.Node, h.Process, h.Incarnation, h.Lease, h.StopTime, h.GuardDelay, h.Guard, h.Fence, h.SharesLease, h.Dir, h.Own, h.FenceDue)
	}
	return d.Replace(name, []byte(withChecksum(line)), sync)
}

// write brings the files up to date. The holders matter only within one boot, so they
// are not synced.
func (d *dir) write(s *core.Saved) error {
	if reopened, err := d.Reopen(); err != nil {
		return err
	} else if reopened {
		d.written = core.Saved{}
	}
	if !s.Due.Equal(d.written.Due) {
		if err := d.writeRecord(fencesFile, s.Due, true); err != nil {
			return err
		}
		d.written.Due = s.Due
	}
	if !s.Equal(d.written.Record) {
		if err := d.writeRecord(d.holders, s.Record, false); err != nil {
			return err
		}
		d.written.Record = s.Record
	}
	if t := s.Longest; t != d.written.Longest || s.ID != d.written.ID {
		line := fmt.Sprintf("2 %d "+termsFormat, s.ID, t.Lease, t.StopTime, t.GuardDelay, t.Guard, t.SharesLease)
		if err := d.Replace(termsFile, []byte(withChecksum(line)), true); err != nil {
			return err
		}
		d.written.ID, d.written.Longest = s.ID, t
	}
	if s.Mark != d.written.Mark {
		if err := d.Replace(tokensFile, []byte(withChecksum(fmt.Sprint("2 ", s.Mark))), true); err != nil {
			return err
		}
		d.written.Mark = s.Mark
	}
	return nil
}

func (d *dir) close() {
	if d != nil {
		_ = d.Close() // Each write has had its own error.
	}
}
