package cli

import (
	"encoding/hex"
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg"
)

// GroupFlag holds the flags of the commands that join a group.
type GroupFlag struct{ nul, force bool }

// Declare adds the flags.
func (g *GroupFlag) Declare(flags *flag.FlagSet) {
	flags.BoolVar(&g.nul, "nul", false, "end the group's name with a NUL, as Pacemaker, dlm and Proxmox do")
	flags.BoolVar(&g.force, "force", false, "join a group of Pacemaker, dlm or Proxmox, although that can stop their recovery")
}

// Name returns the group that the first argument names.
func (g *GroupFlag) Name(args []string) (string, error) {
	if len(args) == 0 {
		return "", BadUsage("GROUP is missing")
	}
	name := parseGroup(args[0])
	if g.nul && !strings.HasSuffix(name, "\x00") {
		name += "\x00"
	}
	if name == "" || len(name) > cpg.MaxNameBytes {
		return "", BadUsage(fmt.Sprintf("the group name has %d bytes, and must have 1 to %d", len(name), cpg.MaxNameBytes))
	}
	return name, nil
}

// FormatGroup returns a group's name in a form that is safe for a terminal, and
// that [GroupFlag.Name] reads back. A byte that cannot be printed becomes \xNN.
func FormatGroup(name string) string {
	if printable(name) && parseGroup(name) == name {
		return name
	}
	var b strings.Builder
	for _, char := range strings.Split(name, "") {
		if printable(char) && char != `\` {
			b.WriteString(char)
			continue
		}
		for _, c := range []byte(char) {
			fmt.Fprintf(&b, `\x%02x`, c)
		}
	}
	return b.String()
}

var escapedByte = regexp.MustCompile(`\\x[0-9a-f]{2}`)

// parseGroup undoes FormatGroup. Other names keep their backslashes, such as
// systemd's by\x2dlabel.
func parseGroup(arg string) string {
	name := escapedByte.ReplaceAllStringFunc(arg, func(escape string) string {
		c, _ := hex.DecodeString(escape[2:]) // The pattern has checked it.
		return string(c)
	})
	if printable(name) && !strings.Contains(arg, `\x5c`) {
		return arg
	}
	return name
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}

// foreignGroups matches the groups of other programs, in a subexpression that is
// named after the program. Their names end in a NUL, but when nodes come and go, corosync
// confuses all names that are the same up to the first NUL.
var foreignGroups = regexp.MustCompile(`(?s)^(?:(?P<Pacemaker>crmd|cib|attrd|stonith-ng|pacemakerd|sbd:cluster)|(?P<dlm>dlm:.+)|(?P<Proxmox>pve_.+))(?:\x00|$)`)

// WarnIfUnquoted warns about a name that was probably pasted into a shell without quotes.
func WarnIfUnquoted(env *Env, name string) {
	if stem, ok := strings.CutSuffix(name, "x00"); ok {
		env.Log.Warn(`the group's name ends in "x00"; if the shell has removed a backslash, write '` + FormatGroup(stem+"\x00") + `' with the quotes`)
	}
}

// owner returns the other program that has a group of this name, or "".
func owner(name string) string {
	for i, match := range foreignGroups.FindStringSubmatch(name) {
		if i > 0 && match != "" {
			return foreignGroups.SubexpNames()[i]
		}
	}
	return ""
}

// WarnIfNULIsMissing warns about a name that lacks only the NUL to be another program's.
func WarnIfNULIsMissing(env *Env, name string) {
	if program := owner(name); program != "" && !strings.Contains(name, "\x00") {
		env.Log.Warn(fmt.Sprintf("this is not the group of %s, which is %s; add -nul to see that one's members", program, FormatGroup(name+"\x00")))
	}
}

// CheckJoin refuses a group whose members take whoever joins for a peer. With -force it
// only warns.
func (g *GroupFlag) CheckJoin(env *Env, name string) error {
	program := owner(name)
	if program == "" {
		return nil
	}
	harm := fmt.Sprintf("the group name %s belongs to %s, whose recovery and fencing can stop for as long as another program is a member",
		FormatGroup(name), program)
	if !g.force {
		return refusal{fmt.Errorf("%s; subscribe -passive -nul shows the members without joining, and -force joins all the same", harm)}
	}
	env.Log.Warn("WARNING: " + harm)
	return nil
}
