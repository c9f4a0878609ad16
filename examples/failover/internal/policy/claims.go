package policy

import "slices"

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

// whyClaimed names another service that still runs one of this one's resources, unless both may share that.
func (e *entry) whyClaimed(users map[string][]user) (why string) {
	for _, claim := range e.model.Claims {
		for _, u := range users[claim.ID] {
			if u.name == e.name || u.shared && claim.Shared {
				continue
			}
			if why = max(why, "one of its resources still runs as part of "+u.name); u.locked && e.model.State == Unmanaged {
				e.ousted = max(e.ousted, "one of its resources runs as part of "+u.name)
			}
		}
	}
	return why
}
