package campaign_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/campaign"
	"github.com/go-corosync/corosync/internal/faults"
)

func TestAShortCampaignKeepsEveryProperty(t *testing.T) {
	h := runCampaign(t, faults.Config{Seed: faults.Seed(t), Faults: 10, MeanGap: 1500 * time.Millisecond})

	// A real history must not be so irregular that the checker excuses anything.
	c, i := calmPassage(t, h)
	recorded := c.Events
	for _, tt := range []struct {
		plant  string
		events []campaign.Event
		want   campaign.Property
	}{
		{"loss", slices.Concat(recorded[:i], recorded[i+1:]), campaign.SenderOrder},
		{"duplicate", slices.Concat(recorded[:i+1], recorded[i:]), campaign.Once},
		{"reordering", slices.Concat(recorded[:i], recorded[i+1:i+2], recorded[i:i+1], recorded[i+2:]), campaign.SenderOrder},
	} {
		c.Events = tt.events
		assert.Contains(t, broken(h), tt.want, "a planted %s", tt.plant)
	}
}

// calmPassage finds the middle one of three messages in a row from one sender on
// another node.
func calmPassage(t *testing.T, h *campaign.History) (*campaign.Client, int) {
	t.Helper()
	for _, c := range h.Clients {
		for i := 1; i+1 < len(c.Events); i++ {
			e := c.Events[i]
			if e.From != c.Self && !slices.ContainsFunc(c.Events[i-1:i+2], func(other campaign.Event) bool {
				return other.Kind != cpg.Message || other.ID.Sender != e.ID.Sender
			}) {
				return c, i
			}
		}
	}
	require.FailNow(t, "no batch was delivered")
	return nil, 0
}
