package soak

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
)

// A Property is one promise that [Check] holds a history to.
type Property string

// The properties.
const (
	// Form: epochs, stalls and member lists follow from one another.
	Form Property = "form"
	// Cause: an epoch ends only by a close, or with its daemon.
	Cause Property = "cause"
	// Integrity: what is delivered was sent, by that member to that group.
	Integrity Property = "integrity"
	// Once: no node is delivered a message twice.
	Once Property = "no duplicates"
	// SenderOrder: each sender's messages come in its order, and without gaps
	// while it stays a member.
	SenderOrder Property = "sender's order"
	// TotalOrder: any two members have their common messages in one order.
	TotalOrder Property = "total order"
	// Agreement: a message belongs to one ring, and members that stay together
	// are delivered the same.
	Agreement Property = "agreement"
	// NoResend: a message goes out in the epoch in which it was sent, or never.
	NoResend Property = "nothing resent"
	// Accounting: an accepted message ends in exactly one way, and one that is
	// said to have reached nobody has not.
	Accounting Property = "accounting"
	// Minority: a node that has been told of a minority is not quorate.
	Minority Property = "no quorum in a minority"
	// StalledQuorum: a frozen daemon's node is not quorate, and does not come back
	// quorate in a ring that it was evicted from.
	StalledQuorum Property = "no quorum from a stalled daemon"
)

// A Violation is one place where a history breaks a property.
type Violation struct {
	Property Property
	Detail   string
}

func (v Violation) String() string { return string(v.Property) + ": " + v.Detail }

type checker struct {
	*History
	found []Violation
}

func (k *checker) fail(p Property, format string, args ...any) {
	k.found = append(k.found, Violation{p, fmt.Sprintf(format, args...)})
}

// Check returns what is wrong with a history whose clients have all ended.
func Check(h *History) []Violation {
	k := &checker{History: h}
	k.checkIntegrity()
	if len(k.found) > 0 { // the others look messages up
		return k.found
	}
	outcomes := k.checkAccounting()
	for _, c := range h.Clients {
		k.checkForm(c)
		k.checkCauses(c)
		k.checkSenders(c, outcomes)
		k.checkEpochs(c, outcomes)
	}
	k.checkOnce()
	k.checkTotalOrder()
	k.checkAgreement()
	k.checkQuorum()
	return k.found
}

func (k *checker) checkIntegrity() {
	for _, c := range k.Clients {
		own := slices.Concat(c.Lost, c.Unconfirmed)
		for _, e := range c.Events {
			own = append(own, e.Pending...)
			switch s := k.Sends[e.ID]; {
			case e.Kind == cpg.Lost:
				own = append(own, e.ID)
			case e.Kind == cpg.Message && (s == nil || s.Client.Group != c.Group || s.Client.Self != e.From):
				k.fail(Integrity, "%v got %v, which was not sent so", c, e)
			}
		}
		for _, id := range own {
			if s := k.Sends[id]; s == nil || s.Client != c {
				k.fail(Integrity, "%v was told of the loss of %v, which it has not sent", c, id)
			}
		}
	}
}
