// Package deploy holds tests only. They run the subscribe and publish commands
// against real daemons in the ways that docs/deploying.md describes: in
// containers, as another user, short of resources, and as 32-bit programs.
package deploy
