package cmap

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

const (
	statsPrefix = "stats."
	clearPrefix = statsPrefix + "clear."
	// connectionsPrefix is the shortest prefix that has only the keys under "stats.ipcs.service".
	connectionsPrefix = statsPrefix + "ipcs.s"
)

// These are the errors for a name that belongs to the other map.
var (
	errOnStats  = wrongMap("the statistics are a map of their own, which OpenStats opens")
	errOnClear  = wrongMap("the statistics are cleared by StatsClient.Clear, on a client from OpenStats")
	errOnConfig = wrongMap(`the statistics have only keys under "stats."; for the others use Open, or Watch without Config.Stats`)
)

func wrongMap(cure string) error {
	return errs.Mark(errs.Mark(errors.New(cure), ipc.CodeNotExist), ipc.ErrInvalid)
}

// namesStats reports whether a prefix is meant for the statistics map.
func namesStats(prefix string) bool { return strings.HasPrefix(prefix+".", statsPrefix) }

// checkOnConfig refuses a key or prefix that is meant for the statistics map.
func checkOnConfig(name string) error {
	switch {
	case strings.HasPrefix(name, clearPrefix):
		return errOnClear
	case namesStats(name):
		return errOnStats
	}
	return nil
}

// checkOnStats refuses a prefix that no key of the statistics map can have.
func checkOnStats(prefix string) error {
	if strings.HasPrefix(prefix, statsPrefix) || strings.HasPrefix(statsPrefix, prefix) {
		return nil
	}
	return errOnConfig
}

// namesConnections reports whether a key or prefix has only the statistics of connections.
func namesConnections(name string) bool { return strings.HasPrefix(name, connectionsPrefix) }

// aroundConnections returns, in byte order, prefixes that have the same statistics as prefix,
// but not those of connections unless it names them. An iterator cannot skip keys, so each
// letter that branches off the way to those keys gets a prefix of its own.
func aroundConnections(prefix string) (prefixes []string) {
	if namesConnections(prefix) || !strings.HasPrefix(connectionsPrefix, prefix) {
		return []string{prefix}
	}
	for i := max(len(prefix), len(statsPrefix)); i < len(connectionsPrefix); i++ {
		for letter := byte('a'); letter <= 'z'; letter++ {
			if letter != connectionsPrefix[i] {
				prefixes = append(prefixes, connectionsPrefix[:i]+string(letter))
			}
		}
	}
	slices.Sort(prefixes)
	return prefixes
}
