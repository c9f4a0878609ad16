package table

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRandomRequestsKeepTheRulesOfTheQueue(t *testing.T) {
	const owners, seed = 4, 1
	rng, table := rand.New(rand.NewPCG(seed, 0)), New(nil, owners, 0, true)
	for i := range 20_000 {
		check := func(ok bool, what string) {
			if !ok {
				t.Fatalf("at step %d of seed %d, %s", i, seed, what)
			}
		}
		key, mode := Key{rng.IntN(owners), rng.Uint64N(2)}, Null+Mode(rng.IntN(6))
		held := map[*Claim]Mode{}
		for c := range table.All() {
			if c.Held {
				held[c] = c.Mode
			}
		}
		suspended := -1
		switch op := rng.IntN(10); {
		case op < 4:
			table.Acquire(&Claim{Key: key, Name: "x", Mode: mode})
		case op < 6 && table.Get(key) != nil:
			table.Convert(key, table.Get(key).Mode.With(mode), 0)
		case op < 9:
			table.Release(key)
		default:
			suspended = key.Owner
			table.Suspend(suspended)
		}
		table.Changed = nil

		claims := slices.Collect(table.All())
		blocked := func(c *Claim, m Mode) bool {
			return slices.ContainsFunc(claims, func(o *Claim) bool { return o != c && o.Held && !o.Mode.Admits(m) })
		}
		behind := func(c *Claim) bool {
			return slices.ContainsFunc(claims, func(o *Claim) bool { return o.Want != 0 || !o.Held && o.Ticket < c.Ticket })
		}
		for _, c := range claims {
			check(!c.Held || !blocked(c, c.Mode), "two holders conflict")
			check(!c.Held || held[c] != 0 || c.Mode == Null || !behind(c), "a request overtakes")
			check(c.Held || blocked(c, c.Mode) || behind(c), "a request waits for nothing")
			check(c.Want == 0 || blocked(c, c.Want), "a conversion waits for nothing")
			check(c.Owner != suspended || c.Lost && c.Want == 0 && c.Mode == held[c], "a suspended owner waits, or is granted something")
		}
	}
}
