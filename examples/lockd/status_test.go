package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/go-corosync/corosync/cpg/lock"
)

func TestOnlyADaemonThatGrantsSaysThatThereAreNoLocks(t *testing.T) {
	for state := lock.StateDisconnected; state <= lock.StateFailing; state++ {
		text := describe(&status{State: state.String()}, nil)
		assert.Equal(t, state == lock.StateGranting, strings.Contains(text, "no locks"), text)
		assert.Equal(t, state != lock.StateGranting, strings.Contains(text, "there may be locks"), text)
	}
}
