// Lockd is a lock daemon for a corosync cluster, and its client. docs/lockd.md
// is its manual.
package main

import (
	"os"

	"github.com/go-corosync/corosync/examples/internal/cli"
)

func main() {
	cli.Subcommands("lockd", "A lock daemon for a corosync cluster, and its client.", os.Args[1:],
		serveCommand(), runCommand(), statusCommand(), confirmCommand())
}
