module github.com/go-corosync/corosync/cpg/replica

go 1.26

require (
	github.com/anishathalye/porcupine v1.1.0
	github.com/go-corosync/corosync v0.0.0-20261231181220-f2eacffa7e16
	github.com/stretchr/testify v1.11.1
	github.com/syndtr/goleveldb v1.0.1-0.20220721030215-126854af5e6d
	go.etcd.io/raft/v3 v3.7.0
	go.uber.org/goleak v1.3.0
	golang.org/x/sys v0.47.0
	google.golang.org/protobuf v1.36.11
)

require (
	github.com/cenkalti/backoff/v4 v4.3.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

// Programs that use this module ignore this line, and get at least the commit above.
replace github.com/go-corosync/corosync => ../..
