package cli

import (
	"flag"
	"fmt"
)

// GroupFlag is the -nul flag of the commands that name a group.
type GroupFlag struct{ nul bool }

// Declare adds the flag.
func (g *GroupFlag) Declare(flags *flag.FlagSet) {
	flags.BoolVar(&g.nul, "nul", false, "append a NUL to the group's name, as Pacemaker, dlm and Proxmox do")
}

// Name returns the group that the first argument names.
func (g *GroupFlag) Name(args []string) (string, error) {
	const maxName = 128
	if len(args) == 0 {
		return "", BadUsage("GROUP is missing")
	}
	name := args[0]
	if g.nul {
		name += "\x00"
	}
	if name == "" || len(name) > maxName {
		return "", BadUsage(fmt.Sprintf("the group name has %d bytes, and must have 1 to %d", len(name), maxName))
	}
	return name, nil
}
