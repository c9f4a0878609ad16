// Package locks tests that the histories of package lock are linearizable on real
// clusters, whose members are processes that get frozen and fenced.
package locks
