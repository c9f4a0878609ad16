package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Summaries lists commands for a usage text, each on a new line.
func Summaries(commands []Command) (list string) {
	for _, c := range commands {
		summary, _, _ := strings.Cut(c.About, "\n")
		list += fmt.Sprintf("\n  %-14s  %s", c.Name, summary)
	}
	return list
}

// Subcommands runs the command that the first argument names, and exits.
func Subcommands(name, about string, args []string, commands ...Command) {
	about += "\n\nEach command has flags of its own, which follow its name; see COMMAND -h.\n" + Summaries(commands)
	if len(args) > 0 && args[0] == "help" {
		args = slices.Concat(args[1:], []string{"-h"})
	}
	for _, c := range commands {
		if len(args) > 0 && args[0] == c.Name {
			c.Name = name + " " + c.Name
			c.Main(args[1:])
		}
	}
	os.Exit(Command{Name: name, Args: "COMMAND ...", About: about, Run: func(_ context.Context, _ *Env, rest []string) error {
		switch {
		case len(rest) == 0:
			return BadUsage("COMMAND is missing")
		case len(rest) < len(args):
			return BadUsage("COMMAND must come first, and flags after it")
		}
		return BadUsage(fmt.Sprintf("there is no command %q", rest[0]))
	}}.run(args))
}
