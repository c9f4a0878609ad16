package cpgwire

// ReasonExcluded is the reason for a departure that package view adds to corosync's own,
// and that package cpg prints. It is far above those, to leave room for more of them.
const ReasonExcluded = 256
