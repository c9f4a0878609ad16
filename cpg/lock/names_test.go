package lock

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func namesUpTo[T ~int](last T) (names []T) {
	for n := range last + 2 {
		names = append(names, n)
	}
	return names
}

// The commands take and print these names, so a changed comment must not change them.
func TestConstantsKeepTheirNames(t *testing.T) {
	assert.Equal(t, "[Mode(0) null concurrent-read concurrent-write shared protected-write exclusive Mode(7)]", fmt.Sprint(namesUpTo(Exclusive)))
	assert.Equal(t, "[disconnected changing inquorate incompatible fencing granting waiting failing State(8)]", fmt.Sprint(namesUpTo(StateFailing)))
	assert.Equal(t, "[EventKind(0) installed suspended disconnected overdue foreign fenced fence-failed EventKind(8)]", fmt.Sprint(namesUpTo(FenceFailed)))
}
