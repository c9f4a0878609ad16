// Package shm implements the shared memory of corosync's IPC: rings of
// chunks, their semaphores, the system calls for their notifications, and the
// control file of the socket transport. It is the only package that imports unsafe.
//
// Another process writes this memory at any time, so every pointer and length
// is read once and checked. If a file is truncated, touching its mapping
// faults; callers turn that into an error with [Guard].
package shm
