// Package cmap reads, writes and watches corosync's two maps of keys.
//
// The configuration map holds corosync.conf, the daemon's state under
// "runtime.", and whatever programs put there. [Open] gives a [Client] for it,
// which also has the typed node list. The statistics map holds counters under
// "stats."; [OpenStats] gives a [StatsClient] for it. [Watch] follows either.
//
// Both maps are local to one daemon. Nothing is replicated, and what programs
// have set is gone when the daemon restarts.
//
// A [Value] has one of twelve types. [Get] and [Set] take Go's own types:
//
//	token, err := cmap.Get[uint32](ctx, c, "runtime.config.totem.token")
package cmap
