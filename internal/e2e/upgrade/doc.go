// Package upgrade holds tests only, which have the build tag "upgrade" and are run by
// "make test-upgrade". They build lockd and failover of the last release from the
// repository's history, and upgrade real clusters node by node under a holder.
package upgrade
