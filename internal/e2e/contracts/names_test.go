package contracts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// names returns the names of the values from first to last.
func names[T ~int | ~uint8 | ~uint32](first, last T) string {
	var all []string
	for value := first; value <= last; value++ {
		all = append(all, fmt.Sprint(value))
	}
	return strings.Join(all, " ")
}

// The commands print these names in their JSON, and stringer takes them from comments.
func TestValuesKeepTheirNames(t *testing.T) {
	for want, got := range map[string]string{
		"Kind(0) connected disconnected message members ring stalled resumed lost Kind(9)":               names[cpg.Kind](0, 9),
		"Reason(0) join leave nodedown nodeup procdown Reason(6)":                                        names[cpg.Reason](0, 6),
		"Reason(255) excluded Reason(257)":                                                               names[cpg.Reason](255, 257),
		"Status(-1) unknown inquorate quorate Status(3)":                                                 names[quorum.Status](-1, 3),
		"Kind(0) connected disconnected stalled resumed ring quorum expected Kind(8)":                    names[votequorum.Kind](0, 8),
		"NodeState(0) member dead leaving NodeState(4)":                                                  names[votequorum.NodeState](0, 4),
		"Kind(0) connected disconnected stalled resumed shutdown Kind(6)":                                names[cfg.Kind](0, 6),
		"request regardless immediate ShutdownMode(3)":                                                   names[cfg.ShutdownMode](0, 3),
		"Kind(0) connected disconnected stalled resumed added modified deleted Kind(8)":                  names[cmap.Kind](0, 8),
		"Type(0) i8 u8 i16 u16 i32 u32 i64 u64 flt dbl str bin Type(13)":                                 names[cmap.Type](0, 13),
		"Version(-1) current 3.0 2.4 3.0.3 3.1.2 Version(5)":                                             names[ipctest.Version](-1, 5),
		"Mode(0) null concurrent-read concurrent-write shared protected-write exclusive Mode(7)":         names[lock.Mode](0, 7),
		"disconnected changing inquorate incompatible fencing granting waiting failing State(8)":         names[lock.State](0, 8),
		"EventKind(0) installed suspended disconnected overdue foreign fenced fence-failed EventKind(8)": names[lock.EventKind](0, 8),
	} {
		assert.Equal(t, want, got)
	}
}
