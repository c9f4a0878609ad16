package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
)

// These match what package cli prints.
var (
	helpSyntax    = regexp.MustCompile(`(?s)^usage: ([^\n]+?) \[flags\] ([^\n]*)\n\n(.+)\n\nFlags come before arguments:\n(.+)$`)
	summarySyntax = regexp.MustCompile(`\n  ([a-z-]+)  +.+`)
	flagSyntax    = regexp.MustCompile(`(?m)^  (-\S+) ?(.*?)\s*\t(.*(?:\n    \t.*)*)`)
)

type option struct{ name, value, about string }

// A command is a program or one of its subcommands.
type command struct {
	name, args, about string
	options           []option
}

type program struct {
	command
	version     string
	subcommands []command
}

func readProgram(path string) (p program, err error) {
	if p.command, err = readHelp(path, "-h"); err != nil {
		return p, err
	}
	for _, summary := range summarySyntax.FindAllStringSubmatch(p.about, -1) {
		c, err := readHelp(path, summary[1], "-h")
		if err != nil {
			return p, err
		}
		p.subcommands = append(p.subcommands, c)
	}
	version, err := exec.Command(path, "-version").Output()
	p.version, _, _ = strings.Cut(string(version), " go1")
	return p, err
}

func readHelp(path string, args ...string) (command, error) {
	out, err := exec.Command(path, args...).Output()
	if err != nil {
		return command{}, fmt.Errorf("%s %q: %w", path, args, err)
	}
	parts := helpSyntax.FindStringSubmatch(string(out))
	if parts == nil {
		return command{}, fmt.Errorf("%s %q prints no help of package cli:\n%s", path, args, out)
	}
	c := command{name: parts[1], args: parts[2], about: parts[3]}
	for _, flag := range flagSyntax.FindAllStringSubmatch(parts[4], -1) {
		c.options = append(c.options, option{flag[1], flag[2], strings.ReplaceAll(flag[3], "    \t", "")})
	}
	return c, nil
}
