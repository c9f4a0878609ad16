// Package ipctest runs private corosync clusters for tests, real or simulated.
//
// [Start] gives a test one to five unmodified daemons that have formed a
// cluster. Each lives in Linux namespaces of its own, so a cluster needs no
// root, touches neither the host's network nor its corosync, and can run beside
// any number of others. The test process reaches every node through [Node.IPC],
// and runs other programs on a node with [Node.Command].
//
// With [Config.Simulated] the daemons are simulated inside the test process. They
// speak the real wire protocol, need no corosync, and start in milliseconds.
//
// # Faults
//
// A daemon can be crashed ([Node.Kill]), shut down ([Node.Terminate]), frozen
// ([Node.Stop], [Node.Continue]) and started again ([Node.Restart]). The network
// can be split ([Cluster.Partition]), lose single links ([Cluster.Cut]) and be
// restored ([Cluster.Heal]). Each call returns once the fault is in place.
// Corosync takes some seconds to notice; [Cluster.WaitMembers] waits for that. A
// simulated cluster has its new membership when the call returns.
//
// [Node.PowerOff] fences a node, and [Node.Context] tells the goroutines that play
// its processes.
//
// Only a simulated cluster lets a test choose when each side notices a partition
// ([Cluster.PartitionUnnoticed], [Cluster.Notice]) and when a new ring gets its
// quorum verdict ([Node.HoldVerdict]). Only a simulated daemon can drop messages
// ([Node.DropMessages]) or joins and leaves ([Node.DropGroupChanges]), answer
// TRY_AGAIN ([Node.RefuseRequests]), hold back requests ([Node.SetFlowControl])
// and imitate an older corosync ([Config.Version], [Node.RestartAs]).
//
// A simulated daemon serves what it has been sent before a fault takes effect. So if a
// send returns before Partition is called, both sides have the message, unless the daemon
// was stopped or under flow control.
//
// # What the simulator lacks
//
// These fail with [errors.ErrUnsupported]: the quorum device; the settings
// auto_tie_breaker, last_man_standing, allow_downscale and expected_votes_tracking;
// clearing and watching the statistics; [Config.AbstractSockets], [Config.ShmSize] and
// [Node.Command].
//
// Besides corosync.conf, its configuration map has only nodelist.local_node_pos,
// runtime.members.*, config.* after a reload, runtime.votequorum.* but for ev_barrier and
// atb_type, and under runtime.config.totem the keys token, consensus, block_unlisted_ips,
// cancel_token_hold_on_retransmit and knet_mtu. It acts on the keys
// quorum.cancel_wait_for_all and cfg.shutdown_timeout.
//
// Its statistics have only stats.ipcs.global.active, and the count of requests for each
// connection, under pid 0. Where listing those can crash a real daemon, it always crashes
// the simulated one.
//
// What it does as corosync 3.0 and 2.4, and in [Node.DropGroupChanges], follows corosync's
// source, and is not compared with a running daemon.
//
// # Cleaning up
//
// Closing a cluster kills every process on its nodes, and removes its directory
// in /tmp and whatever its daemons left in /dev/shm. The same happens if the
// test process ends first, even by SIGKILL.
//
// # Requirements
//
// Both kinds need Linux, /dev/shm and a shell. On other systems, starting a
// cluster fails with [errors.ErrUnsupported].
//
// For a real cluster, the corosync, iproute2 and util-linux packages must be
// installed, and a user other than root must be allowed to create user
// namespaces. Ubuntu forbids that from 24.04 on: there, run the tests with sudo.
//
// The daemons run as the calling user and let only that user in. When that is
// root, a uidgid section in [Config.Settings] admits others to a real cluster.
package ipctest
