// Bench measures this library on real daemons. It prints Markdown tables:
//
//   - compare: the same work through this library and through libcpg
//   - scale: how the cost grows with senders, groups and message size
//   - faults: how quickly faults are seen, and what waiting costs
//
// The arguments choose among those, and -run among the rows of compare. Run
// nothing else on the machine meanwhile.
package main
