package config

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

const maxFileBytes = 4 << 20

// A value is a text, a list or a table, as it was typed in the file or in the flags.
// The library's decoder would lose its line, and the spelling of a number.
type value struct {
	kind unstable.Kind
	// label is what a message calls it: its key or its flag.
	label string
	line  int
	text  string
	items []*value
	keys  map[string]*value
	// defined is false for a table that has so far only been a part of a longer key.
	defined bool
}

func newTable(label string, line int) *value {
	return &value{kind: unstable.Table, label: label, line: line, keys: map[string]*value{}}
}

// find returns the value at a path of keys, or else the last one on the way there.
func (v *value) find(path ...string) *value {
	for _, key := range path {
		if v == nil || v.keys[key] == nil {
			break
		}
		v = v.keys[key]
	}
	return v
}

// Load reads and validates a file. The error has one line, FILE:LINE: ..., for each problem.
func Load(path string) (*Config, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	p := &parser{checker: checker{Config: &Config{file: path, source: newTable("", 1)}}}
	switch {
	case len(data) > maxFileBytes:
		p.fail(p.source, "the file is larger than the limit of %d MiB; is it the right one?", maxFileBytes>>20)
	case bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) || bytes.Count(data, []byte{0}) > len(data)/4:
		p.fail(p.source, "the file is in UTF-16 or UTF-32, or is not text; save it as UTF-8")
	default:
		p.parse(bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\r\n"), []byte("\n")))
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	return p.decode()
}

// A parser turns TOML into the Config's source.
type parser struct {
	checker
	toml unstable.Parser
	// starts has the offset of each line.
	starts []int
}

func (p *parser) parse(data []byte) {
	offset := 0
	for line := range bytes.Lines(data) {
		p.starts, offset = append(p.starts, offset), offset+len(line)
	}
	p.toml.Reset(data)
	for table := p.source; p.toml.NextExpression(); {
		switch n := p.toml.Expression(); n.Kind {
		case unstable.KeyValue:
			p.fill(p.define(table, n), n.Value())
		case unstable.ArrayTable:
			list := p.define(p.source, n)
			list.kind, list.keys = unstable.ArrayTable, nil
			table = newTable(list.label, p.line(n.Child().Raw))
			list.items = append(list.items, table)
		default:
			table = p.define(p.source, n)
		}
	}
	if bad := new(unstable.ParserError); errors.As(p.toml.Error(), &bad) {
		// The highlight is a part of data, but can be empty at its end.
		line := p.line(unstable.Range{Offset: uint32(cap(data) - cap(bad.Highlight))})
		text, _, _ := bytes.Cut(data[p.starts[line-1]:], []byte("\n"))
		p.fail(&value{line: line}, "%s", explainSyntax(text, bad.Message))
	}
}

func (p *parser) line(r unstable.Range) int {
	n, _ := slices.BinarySearch(p.starts, int(r.Offset)+1)
	return n
}

// define adds the dotted key of a header or an assignment to a table, and returns its value.
func (p *parser) define(v *value, n *unstable.Node) *value {
	for keys := n.Key(); keys.Next(); {
		key, line, last := string(keys.Node().Data), p.line(keys.Node().Raw), keys.IsLast()
		fresh, old := newTable(key, line), v.keys[key]
		switch {
		case old == nil:
			v.keys[key], v = fresh, fresh
		case old.kind == unstable.ArrayTable && n.Kind != unstable.KeyValue && !last:
			v = old.items[len(old.items)-1]
		case old.kind == n.Kind && n.Kind == unstable.ArrayTable,
			old.kind == unstable.Table && (!last || n.Kind == unstable.Table && !old.defined):
			v = old
		default:
			p.fail(fresh, "%q is already defined in line %d; remove one of the two, or add the header that is missing between them", key, old.line)
			v = fresh
		}
	}
	v.defined = true
	return v
}

func (p *parser) fill(v *value, n *unstable.Node) *value {
	if n.Kind != unstable.InlineTable {
		v.kind, v.text, v.keys = n.Kind, string(n.Data), nil
	}
	for children := n.Children(); children.Next(); {
		if child := children.Node(); n.Kind == unstable.InlineTable {
			p.fill(p.define(v, child), child.Value())
		} else {
			v.items = append(v.items, p.fill(newTable(v.label, max(v.line, p.line(child.Raw))), child))
		}
	}
	return v
}

// quoted matches what the library's messages give away of a value, which may be a password.
var quoted = regexp.MustCompile(`(?s)( but got|:)? U\+.*| (keyword )?"(true|false|inf|nan)"`)

func explainSyntax(line []byte, message string) string {
	switch {
	case !utf8.Valid(line):
		return "this line is not in UTF-8; save the file as UTF-8"
	case bytes.ContainsAny(line, "“”„‘’‚«»"):
		return `this line has curly quotes; type straight ones (")`
	case bytes.ContainsRune(line, '\r'):
		return "this line has a carriage return without a line feed; save the file with LF or CRLF line ends"
	case bytes.ContainsFunc(line, func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }):
		return "this line has a no-break space or another invisible character; type it again, with plain spaces"
	}
	if message = quoted.ReplaceAllString(message, ""); message == "expected" {
		message = "expected a value"
	}
	return "this is not TOML (" + message + `); write [table] or key = "text", with quotes also around a duration, and 'single quotes' around backslashes`
}
