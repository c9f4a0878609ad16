// Package e2e has no code. Its tests use package replica as a program does, on simulated
// and real clusters, with directories on a real disk.
package e2e
