package policy

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	seeds     = flag.Uint64("seeds", 60, "the number of random scenarios")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first of them")
)

// TestRandomScenarios prints a scenario that fails. To run only that, give -seed SEED -seeds 1.
func TestRandomScenarios(t *testing.T) {
	dir := t.TempDir()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			g := &generator{cluster: newCluster(t, 2+random.IntN(3))}
			g.random = random
			g.services = []string{"a", "b", "c", "d", "e"}[:1+random.IntN(5)]
			g.writeFiles(dir)
			g.do("boot old; wait " + g.pick("100ms", "5s"))
			for range 5 + random.IntN(30) {
				g.do(g.trouble() + "; wait " + g.pick("0s", "20ms", "100ms", "300ms", "1s", "3s", "8s", "20s"))
			}
			file := g.pick("old", "new")
			g.recover(file)
			g.checkSettled()
			g.checkNothingChanges(file)
			g.checkSettled()
		})
	}
}

type generator struct {
	*cluster
	services []string
}

func (g *generator) pick(choices ...string) string { return choices[g.random.IntN(len(choices))] }

func (g *generator) node() string { return g.hosts[g.random.IntN(len(g.hosts))].name }

func (g *generator) service(name string) string {
	text := "[service." + name + "]\n"
	for _, line := range []string{
		fmt.Sprintf("nodes = ['%s']", strings.Join(slices.Compact([]string{g.node(), g.node()}), "', '")),
		fmt.Sprintf("with = '%s'", g.pick(g.services...)), fmt.Sprintf("avoid = ['%s']", g.pick(g.services...)),
		"failback = true", "max-failures = 1", "delay = '2s'", "monitor-every = '3s'", "stable-after = '5s'",
		g.pick("resource = [{ command = ['server'] }]", "resource = [{ agent = 'ocf:heartbeat:Other' }]", "resource = [{ unit = '"+g.pick("x", "y")+"' }]"),
	} {
		if g.random.IntN(3) == 0 {
			text += line + "\n"
		}
	}
	return text
}

// writeFiles makes two valid files, of which the second has some services changed, added or removed.
func (g *generator) writeFiles(dir string) {
	protection := g.pick("watchdog = '/dev/watchdog'\n", "fence = { command = 'off' }\n", "fence = { none = true }\n")
	texts := make([]string, len(g.services))
	for _, name := range []string{"old", "new"} {
		for range 3 * len(texts) {
			i := g.random.IntN(len(texts))
			was := texts[i]
			if name == "new" && g.random.IntN(3) > 0 {
				continue
			}
			if texts[i] = g.service(g.services[i]); g.random.IntN(8) == 0 {
				texts[i] = ""
			}
			if g.addFile(dir, name, protection+strings.Join(texts, "")) != nil {
				texts[i] = was
			}
		}
		if strings.Join(texts, "") == "" {
			texts[0] = "[service.a]\n"
		}
		text := protection + strings.Join(texts, "")
		g.expect(g.addFile(dir, name, text) == nil, "the file is not valid")
		g.log = append(g.log, "--- "+name, text)
	}
}

func (g *generator) trouble() string {
	node, service, file := g.node(), g.pick(g.services...), g.pick("old", "new")
	// A daemon that starts with another file cannot know what its predecessor has left running.
	boot := "boot " + node + " " + g.lastFile(node)
	return g.pick(
		"crash "+node, "kill "+node, "quit "+node, boot, boot, boot, boot, "cut "+node, "heal", "heal", "freeze "+node, "thaw", "thaw",
		"break "+node+" disk "+g.pick("full", "hung"), "mend", "mend "+node, "fail "+service, "hand-start "+node+" "+service,
		"break "+g.pick(node, node, "")+" "+service+" "+g.pick("start", "await", "check", "stop", "config", "agent"),
		"break "+node+" "+service+" "+g.pick("slow-probe", "slow-start", "slow-stop", "start", "check", "stop"),
		"disable "+service, "enable "+service, "drain "+node, "undrain "+node, "move "+service+" "+node, "restart "+service, "clear "+service,
		"maintenance on", "maintenance on", "maintenance off", "maintenance off", "maintenance off", "reload "+file, "reload "+node+" "+file,
		g.confirmation(),
	)
}

func (g *generator) lastFile(node string) string {
	if g.hosts[node[1]-'1'].file == g.files["new"] {
		return "new"
	}
	return "old"
}

func (g *generator) confirmation() string {
	if h := g.hosts[g.random.IntN(len(g.hosts))]; !h.on {
		return "confirm-fenced " + h.name
	}
	return "heal"
}

// recover ends all faults, and gives all nodes one file.
func (g *generator) recover(file string) {
	g.do("mend; heal; thaw; wait 20s")
	for range 2 {
		for _, h := range g.hosts {
			g.do("boot " + h.name + " " + g.lastFile(h.name) + "; wait 1s")
		}
		g.do("maintenance off; wait 20s")
	}
	g.do("reload " + file + "; wait 20s")
	for changes := -1; changes != g.changes || g.isPaused(); g.do("wait 35s") {
		g.expect(g.now < time.Hour, "the cluster does not come to rest")
		changes = g.changes
	}
	for _, h := range g.hosts { // Nobody looks for what was started by hand, and is in no file.
		for name := range h.running {
			if g.daemons[0].definition(name) == nil {
				delete(h.running, name)
			}
		}
	}
}

func (g *generator) isPaused() bool {
	return slices.ContainsFunc(g.daemons, func(d *daemon) bool {
		return slices.ContainsFunc(d.ordered, func(s *service) bool { return s.paused })
	})
}

// checkNothingChanges does what gives no cause to start or stop anything.
func (g *generator) checkNothingChanges(file string) {
	// A daemon that restarts forgets its failures, which would be a cause for a failback.
	g.do("clear " + strings.Join(g.services, "; clear "))
	changes, steps := g.changes, g.steps
	g.do("wait 10s")
	g.expect(g.steps-steps < 12*len(g.hosts)*len(g.services), "the daemons are busy")
	for range 3 {
		h := g.hosts[g.random.IntN(len(g.hosts))]
		node, pause := h.name, "; wait "+g.pick("0s", "100ms", "2s", "10s")+"; "
		harmless := []string{"reload " + file, "maintenance on" + pause + "maintenance off", "break disk full; enable x" + pause + "mend"}
		if len(h.running) == 0 && len(g.hosts) > 2 {
			harmless = append(harmless, "crash "+node+pause+"boot "+node+" "+file, "cut "+node+pause+"heal", "freeze "+node+pause+"thaw")
		}
		if !slices.ContainsFunc(g.services, func(name string) bool { return h.running[name] != nil && !h.running[name].def.NeedsStop() }) {
			harmless = append(harmless, "maintenance on; wait 5s; "+g.pick("quit ", "kill ")+node+"; wait 2s; "+
				g.pick("boot "+node+" "+file+pause+"maintenance off", "maintenance off"+pause+"boot "+node+" "+file))
		}
		g.do(g.pick(harmless...) + "; wait 10s")
		g.expect(g.changes == changes, "a service was started or stopped without a cause")
	}
}
