package config

import (
	"context"
	"encoding/xml"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

const metadataLimit = 2 * time.Minute // A machine that boots can be that busy.

// Program returns the path of the agent, which is in PATH or else in /usr/sbin.
// If it is in neither, it returns Agent as it is.
func (f Fence) Program() string {
	for _, name := range []string{f.Agent, "/usr/sbin/" + f.Agent} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return f.Agent
}

// Settings returns the agent's settings by the label of each node, also where the file gives its id.
func (f Fence) Settings(nodes cmap.NodeList) map[string]map[string]string {
	byLabel := map[string]map[string]string{}
	for name, label := range labelsOf(nodes) {
		if settings, ok := f.Nodes[name]; ok {
			byLabel[label] = settings
		}
	}
	return byLabel
}

// CheckFence looks for mistakes in the fence agent or command, and switches nothing.
func (c *Config) CheckFence() error {
	check := checker{Config: c}
	if c.Fence.Agent != "" {
		check.checkFenceAgent()
	} else if c.Fence.Command != "" {
		if err := lockhost.CheckFenceCommand(c.Fence.Command); err != nil {
			check.fail(c.source.find("fence", "command"), "%v", err)
		}
	}
	return check.err()
}

// notALine matches the values that an agent does not read back from a line of NAME=VALUE.
var notALine = regexp.MustCompile(`[\r\n]|[\s\pZ]$|^".*"$`)

func (c *checker) checkFenceAgent() {
	at := c.source.find("fence", "agent")
	program, err := exec.LookPath(c.Fence.Program())
	if err != nil {
		// What follows a space could be a password.
		name, _, _ := strings.Cut(c.Fence.Agent, " ")
		c.fail(at, "the fence agent %q is not a program in PATH or /usr/sbin; give only its name, and install fence-agents", name)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), metadataLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "-o", "metadata")
	cmd.WaitDelay = time.Second
	var metadata struct {
		XMLName    xml.Name `xml:"resource-agent"`
		Parameters []struct {
			Name string `xml:"name,attr"`
		} `xml:"parameters>parameter"`
	}
	out, err := cmd.Output()
	if err == nil {
		err = xml.Unmarshal(out, &metadata)
	}
	if err != nil {
		c.fail(at, "%s -o metadata does not describe a fence agent (%v); for another kind of program, use command", program, err)
		return
	}
	// The agents take a dash in a name for an underscore.
	plain, declared := strings.NewReplacer("-", "_").Replace, map[string]bool{}
	for _, p := range metadata.Parameters {
		declared[plain(p.Name)] = true
	}
	for _, node := range sortedKeys(c.Fence.Nodes) {
		for _, name := range sortedKeys(c.Fence.Nodes[node]) {
			switch at, text := c.source.find("fence", "node", node, name), c.Fence.Nodes[node][name]; {
			case name == "action", name == "option": // The agent is always told to switch off.
			case name == "help", name == "version":
				c.fail(at, "with %s the agent would not fence; remove it", name)
			case !declared[plain(name)]:
				c.fail(at, "%s has no setting %q; %[1]s -o metadata lists those that it has", program, name)
			case notALine.MatchString(text):
				c.fail(at, "%s has a line break, a space at its end or quotes within its quotes, which the agent would drop; remove them", name)
			}
		}
	}
}
