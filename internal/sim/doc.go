// Package sim runs a simulated corosync cluster inside this process. Clients
// reach it as they reach real daemons: over setup sockets and shared memory.
//
// This package only moves bytes and waits. What the daemons do is decided in
// package model, which it calls under one lock for the whole cluster.
package sim
