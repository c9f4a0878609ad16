package main

import (
	"fmt"
	"slices"
	"strings"
)

// roff makes text stand for itself. The \& keeps a line from being taken for a request.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n\n", "\n.PP\n\\&", "\n ", "\n.br\n\\& ", "\n", "\n\\&").Replace(text)
}

func (c command) synopsis() string {
	return fmt.Sprintf("\\fB%s\\fR [flags] %s\n", roff(c.name), roff(c.args))
}

func (p program) page() string {
	var b strings.Builder
	// A flag that all subcommands have is described once.
	common := slices.DeleteFunc(slices.Clone(p.options), func(o option) bool {
		return slices.ContainsFunc(p.subcommands, func(c command) bool { return !slices.Contains(c.options, o) })
	})
	list := func(options, except []option) {
		for _, o := range options {
			if !slices.Contains(except, o) {
				fmt.Fprintf(&b, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(o.name), roff(o.value), roff(o.about))
			}
		}
	}
	summary, _, _ := strings.Cut(p.about, "\n")
	fmt.Fprintf(&b, ".TH %s 1 \"\" \"%s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", strings.ToUpper(p.name), p.version, p.name, roff(summary))
	fmt.Fprintf(&b, ".SH SYNOPSIS\n%s.SH DESCRIPTION\n%s\n", p.synopsis(), roff(p.about))
	list(p.options, common)
	if len(p.subcommands) > 0 {
		b.WriteString(".SH COMMANDS\n")
	}
	for _, c := range p.subcommands {
		fmt.Fprintf(&b, ".SS %s%s\n", c.synopsis(), roff(c.about))
		list(c.options, common)
	}
	b.WriteString(".SH COMMON FLAGS\n")
	list(common, nil)
	b.WriteString(".SH SEE ALSO\n")
	b.WriteString(roff("/usr/share/doc/failover/docs/"+p.name+".md is the manual, and deploying.md beside it has the systemd units.") + "\n")
	return b.String()
}
