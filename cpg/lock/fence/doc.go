// Package fence has the ways to stop a holder of package lock that does not stop itself.
//
// [Process] and [Watchdog] are guards, for [lock.Config.Guard]: this node's kernel kills the
// process or resets the machine. That covers frozen processes, and stops that fail or hang.
//
// [Agent] and [Command] are for [lock.Config.Fence]: another node cuts this one's power.
// That also covers paused virtual machines, dead kernels, and quorum.two_node.
package fence
