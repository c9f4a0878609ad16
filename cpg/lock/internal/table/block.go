package table

import (
	"iter"
	"maps"
)

// A Block is a name's value block. The zero value is that of a new name.
type Block struct {
	Value   string
	Invalid bool
	// Version counts the writes.
	Version uint64
}

// Block returns a name's value block.
func (t *Table) Block(name string) Block { return t.blocks[name] }

// Write sets the value block of a claim's name, and gives it the next version.
func (t *Table) Write(k Key, b Block) {
	if c := t.claims[k]; c != nil && c.Held {
		b.Version = t.blocks[c.Name].Version + 1
		t.blocks[c.Name] = b
	}
}

// Restore takes a value block from an earlier view, unless the name is out of use or has
// a later one.
func (t *Table) Restore(name string, b Block) {
	if t.locks[name] != nil && b.Version > t.blocks[name].Version {
		t.blocks[name] = b
	}
}

// InvalidateIfLost invalidates a claim's value block if the claim is a writer that is lost.
func (t *Table) InvalidateIfLost(c *Claim) {
	if c.Lost && c.Mode.Writes() {
		t.Write(c.Key, Block{Invalid: true})
	}
}

// InvalidateUnguarded invalidates the value blocks that an unknown writer can have
// outdated. Those are the ones whose holders all admit a writer, or are lost.
func (t *Table) InvalidateUnguarded() {
	for name, b := range t.blocks {
		guarded := false
		for c := t.locks[name].holders.first; c != nil; c = c.next {
			guarded = guarded || !c.Lost && !c.Mode.Admits(ProtectedWrite)
		}
		if !guarded {
			t.blocks[name] = Block{Invalid: true, Version: b.Version + 1}
		}
	}
}

// Blocks yields the value blocks that are not zero.
func (t *Table) Blocks() iter.Seq2[string, Block] { return maps.All(t.blocks) }
