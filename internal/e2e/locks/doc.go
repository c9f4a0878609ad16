// Package locks is the soak of package lock. Its members are processes on real clusters,
// which get frozen, killed and fenced.
package locks
