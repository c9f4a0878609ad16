// Package conformance keeps the simulated cluster true to the real daemon. Each
// test runs one scenario on both kinds of cluster, and compares what its clients
// have seen. The real daemon is the only source of expected values.
package conformance
