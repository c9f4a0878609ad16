package ipctest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/ipc"
)

func (n *namespaceNode) log() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return n.finalLog
	}
	return n.readLog()
}

func (n *namespaceNode) readLog() string {
	text, err := os.ReadFile(n.logPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("%s(%v)\n", text, err)
	}
	return string(text)
}

func (n *namespaceNode) membership() (m membership, err error) {
	err = n.withDaemon(func(d *daemon) error {
		f, err := os.Open(n.logPath)
		if err != nil {
			return err
		}
		defer f.Close()
		text, err := io.ReadAll(io.NewSectionReader(f, d.logRead, math.MaxInt64))
		if err != nil {
			return err
		}
		text = text[:bytes.LastIndexByte(text, '\n')+1]
		d.logRead += int64(len(text))
		for line := range strings.Lines(string(text)) {
			d.membership = d.membership.after(line)
		}
		m = d.membership
		return nil
	})
	return m, err
}

var formedPattern = regexp.MustCompile(`A new membership \((\S+)\) was formed\. Members(?: joined:([ \d]+))?(?: ?left:([ \d]+))?`)

// after returns the membership once the daemon has logged the line.
func (m membership) after(line string) membership {
	if strings.Contains(line, "Completed service synchronization") {
		m.ready = true
		return m
	}
	match := formedPattern.FindStringSubmatch(line)
	if match == nil {
		return m
	}
	// A node that restarted is in both lists.
	joined, left := parseIDs(match[2]), parseIDs(match[3])
	members := slices.DeleteFunc(slices.Clone(m.members), func(id ipc.NodeID) bool { return slices.Contains(left, id) })
	members = append(members, joined...)
	slices.Sort(members)
	return membership{ring: match[1], members: slices.Compact(members)}
}

func parseIDs(list string) []ipc.NodeID {
	var ids []ipc.NodeID
	for field := range strings.FieldsSeq(list) {
		if id, err := strconv.ParseUint(field, 10, 32); err == nil {
			ids = append(ids, ipc.NodeID(id))
		}
	}
	return ids
}
