package config

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A section is a kind of table, with the keys that it may have.
type section struct {
	where string
	keys  []string
}

var (
	topSection      = section{"at the top of the file, above all [tables]", strings.Fields("watchdog stop-time startup-grace fence service")}
	serviceSection  = section{"under [service.NAME], above its resources", strings.Fields("nodes failback with avoid monitor monitor-every max-failures stable-after grace delay action-timeout stop resource")}
	resourceSection = section{"under [[service.NAME.resource]]", strings.Fields("agent params address interface unit command stop")}
	fenceSection    = section{"under [fence]", strings.Fields("agent command none timeout delay node")}

	paramName = regexp.MustCompile(`^\w[\w.-]*$`)
)

// spelled returns the key that differs from the given one at most in case, separators or a plural.
func (s section) spelled(key string) (string, bool) {
	plain := func(key string) string {
		return strings.TrimSuffix(strings.ReplaceAll(strings.ReplaceAll(strings.ToLower(key), "_", ""), "-", ""), "s")
	}
	for _, known := range s.keys {
		if plain(known) == plain(key) {
			return known, true
		}
	}
	return "", false
}

func (s section) advice(key string) string {
	if known, ok := s.spelled(key); ok {
		return "write " + known
	}
	var places []string
	for _, other := range []section{topSection, serviceSection, resourceSection, fenceSection} {
		if known, ok := other.spelled(key); ok {
			key, places = known, append(places, other.where)
		}
	}
	if places != nil {
		return key + " belongs " + strings.Join(places, ", or ")
	}
	return "the keys here are " + strings.Join(s.keys, ", ")
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// The methods below take nil for a key that is absent, and then return its default.

func (c *checker) table(v *value, example string) map[string]*value {
	if v == nil {
		return nil
	}
	if v.kind != unstable.Table {
		c.fail(v, "%q must be a table, as in %s", v.label, example)
	}
	return v.keys
}

func (c *checker) section(v *value, s section, example string) map[string]*value {
	keys := c.table(v, example)
	for _, key := range sortedKeys(keys) {
		if !slices.Contains(s.keys, key) {
			c.fail(keys[key], "unknown key %.40q; %s", key, s.advice(key))
		}
	}
	return keys
}

// scalar returns a string, or else a number or a boolean as it was typed.
func (c *checker) scalar(v *value) string {
	switch {
	case v == nil:
		return ""
	case v.kind == unstable.Table || v.kind == unstable.Array || v.kind == unstable.ArrayTable:
		c.fail(v, "%s takes one value here, not a list or a table; put the value in quotes, and also a key that has a dot", v.label)
	case strings.ContainsRune(v.text, 0):
		c.fail(v, "%s has a NUL character, which no program can be given; remove it", v.label)
	}
	return v.text
}

// text refuses an empty string, which an unset variable in a start script would give.
func (c *checker) text(v *value) string {
	switch {
	case v == nil:
		return ""
	case v.kind != unstable.String:
		c.fail(v, "%s must be one text in quotes", v.label)
		return v.text
	case strings.TrimSpace(v.text) == "":
		c.fail(v, "%s is empty; give it a value, or leave it out", v.label)
	}
	return c.scalar(v)
}

// list takes a single value for a list of one.
func (c *checker) list(v *value) (texts []string) {
	if v == nil {
		return nil
	}
	if v.kind != unstable.Array {
		return []string{c.scalar(v)}
	}
	for _, item := range v.items {
		texts = append(texts, c.scalar(item))
	}
	return texts
}

func (c *checker) settings(v *value, example string) map[string]string {
	keys := c.table(v, example)
	if len(keys) == 0 {
		return nil
	}
	texts := map[string]string{}
	for _, name := range sortedKeys(keys) {
		if paramName.MatchString(name) {
			texts[name] = c.scalar(keys[name])
		} else {
			c.fail(keys[name], "a name here may have only letters, digits, _, . and -, as in %s", example)
		}
	}
	return texts
}

func (c *checker) boolean(v *value) bool {
	if v != nil && v.kind != unstable.Bool {
		c.fail(v, "%s must be true or false, without quotes", v.label)
	}
	return v != nil && v.text == "true"
}

func (c *checker) duration(v *value, byDefault time.Duration) time.Duration {
	if v == nil {
		return byDefault
	}
	d, err := time.ParseDuration(v.text)
	if err == nil && d >= 0 {
		return d
	}
	quote := c.words(`"`, "")
	if err == nil {
		c.fail(v, "%s must not be negative", v.label)
	} else if n, err := strconv.ParseFloat(v.text, 64); err == nil && n > 0 && n < 1e9 {
		c.fail(v, "%s needs a unit; for seconds, write %s%ss%[2]s", v.label, quote, strconv.FormatFloat(n, 'f', -1, 64))
	} else {
		c.fail(v, "%s must be a duration in ms, s, m or h, such as %s90s%[2]s", v.label, quote)
	}
	return time.Second
}

func (c *checker) positive(v *value, byDefault time.Duration) time.Duration {
	d := c.duration(v, byDefault)
	if v != nil && d == 0 {
		c.fail(v, "%s must be positive, such as %s90s%[2]s", v.label, c.words(`"`, ""))
	}
	return d
}
