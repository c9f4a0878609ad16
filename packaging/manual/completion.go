package main

import (
	"fmt"
	"strings"
)

// completionScript offers flags after a dash, and otherwise the words that may stand there.
// Where it offers nothing, as for a flag's value, bash completes the names of files.
const completionScript = `_%[1]s() {
	local flags words word=${COMP_WORDS[COMP_CWORD]} command=
	((COMP_CWORD == 1)) || command=${COMP_WORDS[1]}
	case $command in
%[2]s	esac
	[[ $word != -* ]] || words=$flags
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _%[1]s %[1]s
`

func (p program) completion() string {
	var cases strings.Builder
	add := func(pattern string, c command, words []string) {
		var flags []string
		for _, o := range c.options {
			flags = append(flags, o.name)
		}
		fmt.Fprintf(&cases, "\t%s) flags='%s' words='%s' ;;\n", pattern, strings.Join(flags, " "), strings.Join(words, " "))
	}
	var names []string
	for _, c := range p.subcommands {
		var choices []string
		if strings.Contains(c.args, "|") {
			choices = strings.Split(c.args, "|")
		}
		name := strings.TrimPrefix(c.name, p.name+" ")
		add(name, c, choices)
		names = append(names, name)
	}
	add("''", p.command, names)
	add("*", p.command, nil)
	return fmt.Sprintf(completionScript, p.name, &cases)
}
