package ipctest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// namespaces is the backend that runs real daemons. Each node is a set of
// namespaces, and a veth pair leads from it to a bridge in one more namespace,
// which holds the bridges.
type namespaces struct {
	plan    *plan
	cleaner *cleaner
	// userNS says that all this is inside a user namespace, for lack of privilege.
	userNS  bool
	bridges *script
	nodes   []*namespaceNode
}

// holdScript keeps a set of namespaces alive.
const holdScript = "echo ready; read -r _ || :"

func newNamespaces(ctx context.Context, p *plan) (backend, error) {
	if err := errors.Join(ctx.Err(), checkPrograms()); err != nil {
		return nil, err
	}
	cl, err := startCleaner()
	if err != nil {
		return nil, err
	}
	c := &namespaces{plan: p, cleaner: cl, userNS: !privileged()}
	if err := c.build(); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// privileged reports whether the process is root, and may make namespaces and
// networks as it is. Root in a container often may not.
func privileged() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return err == nil && os.Geteuid() == 0 && caps[0].Effective&needed == needed
}

func (c *namespaces) build() error {
	if err := c.makeEtc(); err != nil {
		return err
	}
	if err := c.configure(c.plan.settings); err != nil {
		return err
	}

	argv := []string{"unshare", "--net", "--mount"}
	if c.userNS {
		argv = append(argv, "--user", "--map-root-user")
	}
	var err error
	if c.bridges, err = startScript(detached(append(argv, "sh", "-c", holdScript)...)); err != nil {
		return fmt.Errorf("cannot create namespaces: %w; some systems, such as Ubuntu from 24.04, allow that "+
			"only to root: use sudo, or in a container --privileged", err)
	}
	for i := range c.plan.nodes {
		if err := c.addNode(i); err != nil {
			return fmt.Errorf("set up node %d: %w", c.plan.nodes[i].id, err)
		}
	}
	return c.wire()
}

// enter returns the start of a command line that runs in the namespaces of holder.
func (c *namespaces) enter(holder *script, kinds ...string) []string {
	nsenter, _ := lookPath("nsenter") // checkPrograms has found it
	argv := []string{nsenter, "--target", strconv.Itoa(holder.cmd.Process.Pid)}
	if c.userNS {
		argv = append(argv, "--user", "--preserve-credentials")
	}
	return slices.Concat(argv, kinds, []string{"--"})
}

// ip runs commands of ip(8) in the network namespace of holder.
func (c *namespaces) ip(holder *script, commands ...string) error {
	cmd := detached(append(c.enter(holder, "--net"), "ip", "-batch", "-")...)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, bytes.TrimSpace(out))
	}
	return nil
}

func (c *namespaces) path(elem ...string) string {
	return filepath.Join(c.cleaner.dir, filepath.Join(elem...))
}

func (c *namespaces) node(i int) nodeBackend { return c.nodes[i] }

func (c *namespaces) configure(s settings) error {
	// The file is replaced by renaming, so that a daemon never reads half a file.
	path := c.path("etc", "corosync", "corosync.conf")
	if err := os.WriteFile(path+".new", []byte(s.String()), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (c *namespaces) close() error {
	for _, n := range c.nodes {
		n.close()
	}
	err := c.cleaner.end()
	for _, n := range c.nodes {
		_ = n.holder.end() // the cleaner has killed it
	}
	if c.bridges != nil {
		err = errors.Join(err, c.bridges.end())
	}
	return err
}
