// Package contracts has no code. Its tests hold every kind of handle to the rules
// that all share: what a bad argument, a missing or blocked logger, a paused program
// and the end of a handle lead to.
package contracts
