// Package ipctest runs private corosync clusters for tests, real or simulated.
//
// [Start] gives a test one to five unmodified daemons that have formed a
// cluster. Each lives in Linux namespaces of its own, so a cluster needs no
// root, touches neither the host's network nor its corosync, and can run beside
// any number of others. The test process reaches every node through [Node.IPC],
// and runs other programs on a node with [Node.Command].
//
// With [Config.Simulated] the daemons are simulated inside the test process. They
// speak the real wire protocol, need no corosync, and start in milliseconds. They
// leave out the quorum device and some quorum options, for which the error wraps
// [errors.ErrUnsupported]. Of the statistics they have only a few on connections.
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
