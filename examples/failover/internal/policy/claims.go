package policy

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// This file keeps a resource from running as part of two services, as after a rename.

// A user is a service that may be running a resource.
type user struct {
	name           string
	shared, locked bool
}

// collectUsers returns them by claim.
func (p *planner) collectUsers() map[string][]user {
	users := map[string][]user{}
	for m, r := range p.Reports {
		online := slices.Contains(p.Online, m)
		for name, s := range r.Services {
			// A member whose stop has failed leaves the view in order to be fenced.
			if online && (s.State.isActive() || s.State == Probing && p.Settings[LeftOn(m.Node)].On) || s.State == Blocked && s.Token == 0 {
				for _, claim := range s.Claims {
					users[claim.ID] = append(users[claim.ID], user{name, claim.Shared, s.Token != 0})
				}
			}
		}
	}
	return users
}

// rival returns another service that still runs one of an offer's resources, unless both may share that.
func (e *entry) rival(o *offer, users map[string][]user) (rival user) {
	for _, claim := range o.Claims {
		for _, u := range users[claim.ID] {
			if u.name != e.name && (!u.shared || !claim.Shared) && cmp.Or(count(u.locked)-count(rival.locked), cmp.Compare(u.name, rival.name)) > 0 {
				rival = u
			}
		}
	}
	return rival
}

// whyClaimed returns why a service must wait for its resources. If only some members would have to, since their
// files do not share what the others' do, it marks their offers instead.
func (e *entry) whyClaimed(users map[string][]user) string {
	rival := e.rival(e.model, users)
	isFree := func(o *offer) bool {
		return slices.EqualFunc(o.Claims, e.model.Claims, func(a, b config.Claim) bool { return a.ID == b.ID }) && e.rival(o, users).name == ""
	}
	if rival.name == "" || e.model.hold() == 0 && slices.ContainsFunc(e.offers, isFree) {
		for _, o := range e.offers {
			o.rival = e.rival(o, users).name
		}
		return ""
	}
	if rival.locked && e.model.State == Unmanaged {
		e.ousted = "one of its resources runs as part of " + rival.name
	}
	return "one of its resources still runs as part of " + rival.name
}
