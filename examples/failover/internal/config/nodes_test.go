package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
)

var twoNodes = cmap.NodeList{
	{ID: 1, Name: "x", Votes: 1},
	{ID: 2, Votes: 1, Links: []cmap.Link{{Host: "fd00::2", Addr: netip.MustParseAddr("fd00::2")}}},
}

func TestNodesMustBeConfigured(t *testing.T) {
	const fence = "fence.agent = 'a'\n[fence.node.x]\n"
	for text, says := range map[string]string{
		service("a", "nodes = [1, 'fd00::2']"):                                 "",
		service("a", "nodes = ['x', 3]"):                                       `f:1: corosync has no node "3"; use one of ["fd00::2" "x"]`,
		service("a", "nodes = ['x', 1]"):                                       `f:1: node "x" is named twice`,
		service("a", "nodes = 'x'") + service("b", "with = 'a', nodes = 1"):    "",
		service("a", "nodes = 'x'") + service("b", "with = 'a', nodes = 2"):    `f:2: "b" shares no node`,
		resource("unit = 'a'\n[[service.a.resource]]\naddress = 'fd00::2/64'"): "f:4: fd00::2 is corosync's address",
		fence + "[fence.node.2]":                                               "",
		fence + "[fence.node.2]\n[fence.node.z]":                               `f:4: corosync has no node "z"`,
		fence:                                                                  `f:1: the fence agent has no settings for node "fd00::2"; add [fence.node."fd00::2"]`,
	} {
		assertProblem(t, mustLoad(t, text).CheckNodes(twoNodes), says, text)
	}
}

func TestNodesAreReadFromCorosyncsFile(t *testing.T) {
	read := func(text string) (cmap.NodeList, error) {
		path := filepath.Join(t.TempDir(), "corosync.conf")
		require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "|", "\r\n\t")), 0o600))
		return ReadNodes(path)
	}
	nodes, err := read("totem {|name: t|}|nodelist {|# node {|node {|nodeid: 2|ring0_addr: fd00::2|}|node{|name : x|nodeid:1|}|}")
	require.NoError(t, err)
	assert.Equal(t, twoNodes, nodes)
	_, err = read("nodelist {|node {|nodeid: one")
	assert.ErrorContains(t, err, "corosync.conf:3: nodeid must be a number")
	_, err = read("}")
	assert.ErrorContains(t, err, "has no nodelist")
}
