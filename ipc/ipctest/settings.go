package ipctest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// settings is a corosync.conf, keyed as [Config.Settings] is.
type settings map[string]string

// stateDir is where a daemon keeps its ring number. Each node has its own /run.
const stateDir = "/run/corosync-state"

// fixedSettings keep a daemon's files off the host, and its log readable.
var fixedSettings = settings{
	"system.state_dir":  stateDir,
	"logging.to_stderr": "yes",
}

func defaultSettings() settings {
	s := settings{
		"totem.version":       "2",
		"totem.cluster_name":  "ipctest",
		"totem.token":         "1000",
		"totem.crypto_cipher": "none",
		"totem.crypto_hash":   "none",

		"system.sched_rr":                   "no",
		"system.move_to_root_cgroup":        "no",
		"system.allow_knet_handle_fallback": "yes",

		"logging.to_syslog":  "no",
		"logging.to_logfile": "no",
		"logging.blackbox":   "off",
		"logging.timestamp":  "hires",

		"quorum.provider": "corosync_votequorum",
	}
	maps.Copy(s, fixedSettings)
	return s
}

var (
	// A section's path: names, each of which may be followed by a number.
	sectionPattern = regexp.MustCompile(`^[a-zA-Z_][\w-]*(\.\d+)?(\.[a-zA-Z_][\w-]*(\.\d+)?)*$`)
	// A setting's key: a section's path and one more name.
	keyPattern = regexp.MustCompile(`^([a-zA-Z_][\w-]*(\.\d+)?\.)+[a-zA-Z_][\w-]*$`)
	// The first step of a key that is inside a section, and the rest of it.
	stepPattern = regexp.MustCompile(`^([^.]+(?:\.\d+)?)\.(.+)$`)
)

// with returns a copy of s with the changes made. Removals come first, so that
// one call can replace a section.
func (s settings) with(changes map[string]string) (settings, error) {
	out := maps.Clone(s)
	for path, value := range changes {
		if value != "" {
			continue
		}
		if !sectionPattern.MatchString(path) {
			return nil, fmt.Errorf("setting %q: want a path such as totem.token or nodelist.node.0", path)
		}
		maps.DeleteFunc(out, func(key, _ string) bool { return key == path || strings.HasPrefix(key, path+".") })
	}
	for key, value := range changes {
		switch {
		case value == "":
		case !keyPattern.MatchString(key):
			return nil, fmt.Errorf("setting %q: want a key such as totem.token or nodelist.node.0.name", key)
		case strings.ContainsAny(value, "{}\r\n\x00"):
			return nil, fmt.Errorf("setting %q: corosync.conf cannot hold the value %q", key, value)
		default:
			out[key] = value
		}
	}
	for key, value := range fixedSettings {
		if out[key] != value {
			return nil, fmt.Errorf("setting %q cannot be changed", key)
		}
	}
	return out, nil
}

// String returns the text of corosync.conf.
func (s settings) String() string {
	var b strings.Builder
	s.write(&b, "")
	return b.String()
}

func (s settings) write(b *strings.Builder, indent string) {
	sections := map[string]settings{}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		m := stepPattern.FindStringSubmatch(key)
		if m == nil {
			fmt.Fprintf(b, "%s%s: %s\n", indent, key, s[key])
			continue
		}
		if sections[m[1]] == nil {
			sections[m[1]] = settings{}
		}
		sections[m[1]][m[2]] = s[key]
	}

	// Sorting shorter names first puts node.2 before node.10.
	order := func(x, y string) int { return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y)) }
	for _, step := range slices.SortedFunc(maps.Keys(sections), order) {
		name, _, _ := strings.Cut(step, ".")
		fmt.Fprintf(b, "%s%s {\n", indent, name)
		sections[step].write(b, indent+"\t")
		fmt.Fprintf(b, "%s}\n", indent)
	}
}
