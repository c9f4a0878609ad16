// Package lock gives the processes of a corosync cluster locks and elections.
//
// Each process joins a [Space] by name, and asks it for locks with [Space.Lock]
// or stands for election with [Space.Campaign]. Only a quorate part of the
// cluster grants. A Space runs itself, and lasts through restarts of corosync.
//
// A holder works under [Held.Context], which ends when the lock is lost. It must
// then stop, and call [Held.Unlock].
//
// A lock is not a lease. The other nodes can learn of a partition before the
// holder does, and a frozen holder learns nothing. So two holders can overlap
// unless [Config.Fence] is set. A resource can also protect itself, by refusing a
// [Held.Token] below the highest that it has seen. docs/locks.md has the details.
//
// Errors are of the type [ipc.OpError].
package lock
