package ipctest

import (
	"errors"
	"fmt"
)

// A node has one interface, eth0, with an address for each link. There are as many
// bridges as there are nodes, and a partition spreads the nodes over them. No
// node's own interface ever goes down: corosync takes that for another event.
//
// Neighbour tables are static. So traffic flows the moment a partition ends,
// and a link is cut by entering a hardware address that nobody has.
const unusedMAC = "02:77:00:00:00:ff"

func mac(node int) string { return fmt.Sprintf("02:77:00:00:00:%02x", node+1) }

func (c *namespaces) wire() error {
	var bridges []string
	for i := range c.nodes {
		bridges = append(bridges, fmt.Sprintf("link add br%d up type bridge mcast_snooping 0", i))
	}
	for i, n := range c.nodes {
		bridges = append(bridges,
			fmt.Sprintf("link add port%d type veth peer name eth0 address %s netns %d", i, mac(i), n.holder.cmd.Process.Pid),
			fmt.Sprintf("link set port%d master br0 up", i))
	}
	if err := c.ip(c.bridges, bridges...); err != nil {
		return err
	}

	for i, n := range c.nodes {
		commands := []string{"link set lo up", "link set eth0 up"}
		for number, addr := range c.plan.nodes[i].addrs {
			if addr.Is4() {
				commands = append(commands, fmt.Sprintf("address add %s/24 dev eth0", addr))
			} else {
				commands = append(commands, fmt.Sprintf("address add %s/64 dev eth0 nodad", addr))
			}
			for peer := range c.nodes {
				if peer != i {
					commands = append(commands, c.neighbour(peer, number, true))
				}
			}
		}
		if err := c.ip(n.holder, commands...); err != nil {
			return err
		}
	}
	return nil
}

func (c *namespaces) neighbour(peer, number int, up bool) string {
	to := unusedMAC
	if up {
		to = mac(peer)
	}
	return fmt.Sprintf("neighbour replace %s lladdr %s dev eth0 nud permanent", c.plan.nodes[peer].addrs[number], to)
}

func (c *namespaces) partition(sides []int) error {
	commands := make([]string, len(sides))
	for i, side := range sides {
		commands[i] = fmt.Sprintf("link set port%d master br%d", i, side)
	}
	return c.ip(c.bridges, commands...)
}

func (c *namespaces) setLink(l link, up bool) error {
	return errors.Join(
		c.ip(c.nodes[l.a].holder, c.neighbour(l.b, l.number, up)),
		c.ip(c.nodes[l.b].holder, c.neighbour(l.a, l.number, up)))
}

func (c *namespaces) dropOutgoing(node int, drop bool) error {
	var commands []string
	for peer := range c.nodes {
		for number := range c.plan.nodes[peer].addrs {
			if peer != node {
				commands = append(commands, c.neighbour(peer, number, !drop))
			}
		}
	}
	return c.ip(c.nodes[node].holder, commands...)
}

func (c *namespaces) dropLong(node int, drop bool) error {
	mtu := 1500
	if drop {
		mtu = 900
	}
	return c.ip(c.bridges, fmt.Sprintf("link set port%d mtu %d", node, mtu))
}

func (c *namespaces) heal(cut map[link]bool) error {
	for l := range cut {
		if err := c.setLink(l, true); err != nil {
			return err
		}
	}
	return c.partition(make([]int, len(c.nodes)))
}
