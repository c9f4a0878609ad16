// Package lock gives the processes of a corosync cluster locks and elections.
//
// Each process joins a [Space] by name, and works under a lock with [Space.Do], or takes
// one with [Space.Lock], or stands for election with [Space.Campaign]. Only a quorate part
// of the cluster grants. A Space runs itself, and lasts through restarts of corosync.
//
// A holder works under [Held.Context], which ends when the lock is lost. It must then stop,
// and call [Held.Unlock]. When a lock passes from a member that has not unlocked it, that
// context has ended at least [Config.StopTime] before, or ends as soon as its frozen process
// runs again. A [Guard] and [Config.Fence] also stop a holder that cannot stop itself.
// docs/locks.md is the guide.
//
// Errors are of the type [ipc.OpError].
package lock
