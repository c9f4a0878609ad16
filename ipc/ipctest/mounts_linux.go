package ipctest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// libqb listens on files, which the test process can reach, if it finds
// /etc/libqb/force-filesystem-sockets. It puts them in /run, or in /tmp on
// Debian. So a node's own directory is mounted on both, and the cluster's etc
// directory on /etc. Another directory of the node's is mounted on /var/lib. The
// host's /etc, /tmp and /var/lib move to hostDir, and symbolic links lead to their entries.
const mountScript = `
set -e
node=$1 etc=$2 name=$3 shm=$4 abstract=$5 lib=$6
host=$node/` + hostDir + `
hostname "$name" || :
mount -n --rbind /tmp "$host/tmp"
mount -n --rbind /etc "$host/etc"
mount -n --rbind /var/lib "$host/var/lib"
mount -n --bind "$lib" /var/lib
mount -n --rbind "$node" /run
mount -n --bind "$etc" /etc
[ "$abstract" = true ] || mount -n --bind "$node" /tmp
[ "$shm" = 0 ] || mount -n -t tmpfs -o "size=$shm" tmpfs /dev/shm
` + holdScript

// hostDir is a name in a node's directory.
const hostDir = "ipctest-host"

// ownNames are the entries that must never lead to those of a directory of the host's:
// corosync and this module's commands may be running there too.
var ownNames = map[string][]string{
	"/tmp":     {"cfg", "cmap", "cpg", "quorum", "votequorum", "pload", "mon", "wd", "corosync.pid"},
	"/var/lib": {"failover", "lockd"},
}

func (c *namespaces) makeEtc() error {
	if err := makeDirs(c.path("etc"), c.path("etc", "corosync"), c.path("etc", "libqb")); err != nil {
		return err
	}
	if !c.plan.abstractSockets {
		if err := os.WriteFile(c.path("etc", "libqb", "force-filesystem-sockets"), nil, 0o644); err != nil {
			return err
		}
	}
	return mirror("/etc", c.path("etc"))
}

func (c *namespaces) addNode(i int) error {
	name := fmt.Sprintf("node%d", i+1)
	dir := c.path(name)
	host, lib := filepath.Join(dir, hostDir), dir+".lib"
	err := makeDirs(dir, host, host+"/tmp", host+"/etc", host+"/var", host+"/var/lib", filepath.Join(dir, filepath.Base(stateDir)), lib)
	if err != nil {
		return err
	}
	if err := mirror("/var/lib", lib); err != nil {
		return err
	}

	// Corosync finds itself in the node list by the host name if it can, so that
	// must not be another node's.
	hostname := c.plan.nodes[i].name
	if hostname == "" {
		hostname = "nameless"
	}
	holder, err := startScript(detached(append(c.enter(c.bridges, "--mount"),
		"unshare", "--net", "--mount", "--uts", "sh", "-c", mountScript, "sh",
		dir, c.path("etc"), hostname, strconv.FormatInt(c.plan.shmSize, 10), strconv.FormatBool(c.plan.abstractSockets), lib)...))
	if err != nil {
		return err
	}
	c.nodes = append(c.nodes, &namespaceNode{cluster: c, holder: holder, dir: dir, logPath: dir + ".log"})
	return c.cleaner.watchNode(holder.cmd.Process.Pid)
}

// makeDirs makes directories that any user can enter, whatever the umask.
func makeDirs(dirs ...string) error {
	for _, dir := range dirs {
		if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
	}
	return nil
}

// mirror makes the entries of the host's directory appear in dir, where a node
// will see them. Those that dir has already are left alone.
func mirror(host, dir string) error {
	entries, err := os.ReadDir(host)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if slices.Contains(ownNames[host], e.Name()) {
			continue
		}
		path := filepath.Join(host, e.Name())
		target := filepath.Join("/run", hostDir, path)
		if e.Type() == fs.ModeSymlink {
			// The link's target is copied, because a relative link would not work from hostDir.
			if t, err := os.Readlink(path); err == nil {
				target = t
			}
		}
		if err := os.Symlink(target, filepath.Join(dir, e.Name())); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
