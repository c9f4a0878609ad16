package table

import "hash/fnv"

// Tokens must not run ahead of the clock, since that is all that a member without memory
// has to go by. They need to rise only for each name, so the names are spread over many
// counters, and a burst of grants raises each just a little.
type tokens struct {
	base, highest uint64
	given         [256]uint64
}

func (t *Table) nextToken(name string) uint64 {
	h := fnv.New32a()
	h.Write([]byte(name))
	given := &t.tokens.given[h.Sum32()%uint32(len(t.tokens.given))]
	*given++
	t.tokens.highest = max(t.tokens.highest, t.tokens.base+*given)
	return t.tokens.base + *given
}

// Tokens returns the token that the table has started above, and the highest that it has given.
func (t *Table) Tokens() (base, highest uint64) { return t.tokens.base, t.tokens.highest }
