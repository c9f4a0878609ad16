// Package upgrade holds tests only. They check that lockd, failover and package lock
// work together with the commands of the last release.
//
// The quick tests play what that release has put on the wire, from the transcripts in
// testdata. The full tests have the build tag "upgrade". They build the release from
// the repository's history, and upgrade and downgrade real clusters under load:
//
//	make test-upgrade
//	make test-upgrade TESTFLAGS='-run Record -record'   # rewrites the transcripts
package upgrade
