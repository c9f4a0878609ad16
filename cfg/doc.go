// Package cfg asks corosync about its version, nodes and links, and tells it to
// reload, to kill a node or to shut down.
//
// [Open] gives a [Client] for those questions and commands. [Watch] gives a
// [Watcher], which is asked before the daemon shuts down and can veto that, and
// which tells a planned stop from a crash.
//
// Node names and all other settings are in package cmap.
package cfg
