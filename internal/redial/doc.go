// Package redial is the one reconnect engine. A [Client] connects on demand,
// for questions and commands. A [Stream] keeps a subscription alive, and queues
// its events. Both wait for the daemon in the same way, count their
// connections in epochs, and return errors as [ipc.OpError].
package redial
