package control

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// workLimit bounds a daemon's work on a request that runs other programs.
const workLimit = 2 * time.Minute

// A call is a subcommand with its flags and its argument.
type call struct {
	*client
	name, arg string
	node      ipc.NodeID // from -to, or the argument NODE
}

type nameUse int

const (
	noName nameUse = iota
	optionalName
	requiredName
)

type subcommand struct {
	name, arg, about string
	nameFlag         nameUse
	run              func(context.Context, *call) error
}

var subcommands = []subcommand{
	{"status", "", "Shows all services and nodes, and exits with 0 only if all is well.\nWith -name it shows one service, and exits with 0 if that is known.", optionalName, status},
	{"history", "", "Lists what has moved, failed or been fenced, when and why.", optionalName, history},
	{"move", "", "Moves a service to a node, with all that is with it.", requiredName, func(ctx context.Context, c *call) error {
		if err := c.move(ctx, c.name, c.node); err != nil {
			return fmt.Errorf("moving to %s: %w", c.label(c.node), err)
		}
		return c.printOne(c.name)
	}},
	{"enable", "", "Lets a service run again.", requiredName, changeService(policy.Disable, false)},
	{"disable", "", "Stops a service, and keeps it stopped on all nodes.", requiredName, changeService(policy.Disable, true)},
	{"restart", "", "Stops a service and starts it again.", requiredName, restart},
	{"clear", "", "Makes all nodes forget a service's failures.", requiredName, changeService(policy.Clear, false)},
	{"drain", "NODE", "Moves all services off a node, and keeps them off.", noName, drain(true)},
	{"undrain", "NODE", "Lets a node run services again.", noName, drain(false)},
	{"maintenance", "on|off", "Leaves all services as they are, so that corosync and failover can be restarted.", noName, maintenance},
	{"reload", "", "Has each node read its file again.\nIf a file is bad, nothing changes on any node.", noName, reload},
	{"fence-test", "NODE", "Asks a node's fence device from each node, and switches nothing.", noName, fenceTest},
	{"confirm-fenced", "NODE", "Confirms by hand that a node is off, so that its services can start elsewhere.\n" +
		"Switch that node off first: if it still runs, they can run twice.", optionalName, confirm},
}

// Commands returns the subcommands that talk to the daemons.
func Commands() (commands []cli.Command) {
	for _, s := range subcommands {
		commands = append(commands, s.command())
	}
	return commands
}

func (s subcommand) command() cli.Command {
	var c call
	var node string
	var limit time.Duration
	return cli.Command{
		Name: s.name, Args: s.arg, About: s.about, GiveUp: answerLimit,
		Flags: func(flags *flag.FlagSet) {
			if s.nameFlag != noName {
				flags.StringVar(&c.name, "name", "", "the service's `NAME`")
			}
			if s.name == "move" {
				flags.StringVar(&node, "to", "", "the `NODE`, by id or name")
			}
			flags.DurationVar(&limit, "timeout", 5*time.Minute, "stop waiting after this `DURATION`; what has begun goes on")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			switch c.arg = strings.Join(args, " "); {
			case s.name == "move" && len(args) > 0:
				return cli.BadUsage("move takes no arguments; write move -name NAME -to NODE")
			case s.arg == "" && len(args) > 0 && s.nameFlag != noName:
				return cli.BadUsage(s.name + " takes no arguments; a service is given as -name NAME")
			case s.arg == "" && len(args) > 0:
				return cli.BadUsage(s.name + " takes no arguments")
			case s.arg != "" && len(args) != 1, s.name == "maintenance" && c.arg != "on" && c.arg != "off":
				return cli.BadUsage(fmt.Sprintf("%s takes one argument, %s, after its flags", s.name, s.arg))
			case s.nameFlag == requiredName && c.name == "":
				return cli.BadUsage("-name is required")
			case s.name == "move" && node == "":
				return cli.BadUsage("-to is required")
			case limit <= 0:
				return cli.BadUsage("-timeout must be positive")
			case s.arg == "NODE":
				node = c.arg
			}
			return withClient(ctx, env, strings.Join(strings.Fields(s.name+" "+c.name+" "+cmp.Or(node, c.arg)), " "), limit, func(ctx context.Context, client *client) (err error) {
				if c.client = client; c.name != "" && s.name != "history" {
					err = c.checkName(c.name)
				}
				if node != "" && err == nil {
					c.node, err = cli.FindNode(ctx, c.ipc, node)
				}
				// A node that has left the configuration can still be drained, or wait for its fence.
				if _, ok := c.Nodes.Find(c.node); err == nil && node != "" && !ok && s.name != "confirm-fenced" && !c.Settings[policy.Drain(c.node)].On {
					err = fmt.Errorf("no configured node has the id %d", c.node)
				}
				if err != nil {
					return err
				}
				return s.run(ctx, &c)
			})
		},
	}
}

func status(_ context.Context, c *call) error {
	if c.name != "" {
		return c.printOne(c.name)
	}
	if well, err := c.printAll(); err != nil || well {
		return err
	}
	return cli.Exit(1)
}

// finish prints the status after a change that has succeeded.
func (c *call) finish(err error) error {
	switch {
	case err != nil:
	case c.name != "":
		err = c.printOne(c.name)
	default:
		_, err = c.printAll()
	}
	return err
}

func changeService(key func(string) policy.Key, on bool) func(context.Context, *call) error {
	return func(ctx context.Context, c *call) error {
		if err := c.change(ctx, policy.Settings{key(c.name): {On: on}}, c.name); err != nil {
			return err
		}
		return c.finish(c.requireRunning(c.name))
	}
}

func restart(ctx context.Context, c *call) error {
	if err := c.awaitCalm(ctx, c.name); err != nil {
		return err
	}
	plan := policy.Decide(&c.View)
	switch s := c.serviceStatus(c.name, plan[c.name]); {
	case c.Settings[policy.Maintenance].On:
		return errMaintenance
	case s.State != string(policy.Running) || plan[c.name] == nil:
		return fmt.Errorf("only a service that is running can be restarted, and the state is %q", s.State)
	case c.whyHeld(c.name) != "":
		return fmt.Errorf("it could not start again now, since %s", cli.Escape(c.whyHeld(c.name)))
	}
	family := slices.DeleteFunc(c.names(), func(name string) bool { return plan[name] == nil || plan[name].Root != plan[c.name].Root })
	return c.finish(c.change(ctx, policy.Settings{policy.Restart(c.name): {On: true}}, family...))
}

func drain(on bool) func(context.Context, *call) error {
	return func(ctx context.Context, c *call) error {
		settings := policy.Settings{policy.Drain(c.node): {On: on}}
		before, after := policy.Decide(&c.View), c.planWith(settings)
		var inDoubt []string // They may be on that node.
		for _, name := range c.names() {
			if before[name] != nil && before[name].Target.Node == c.node && after[name].Target.Node == 0 && on {
				return fmt.Errorf("no other node can take %s; to stop it, disable it first", cli.Escape(name))
			}
			if on && c.whyInDoubt(name) != "" && slices.Contains(c.absentFor(name), c.node) {
				inDoubt = append(inDoubt, name)
			}
		}
		return c.finish(c.change(ctx, settings, inDoubt...))
	}
}

func maintenance(ctx context.Context, c *call) error {
	if c.arg == "on" {
		return c.finish(c.beginMaintenance(ctx))
	}
	return c.finish(c.endMaintenance(ctx))
}

func reload(ctx context.Context, c *call) error {
	if _, err := c.askAll(ctx, Message{Op: OpCheck}, workLimit); err != nil {
		return errors.Join(err, errors.New("nothing has changed on any node"))
	}
	failures, before := c.failures(c.names()), policy.Decide(&c.View)
	if _, err := c.askAll(ctx, Message{Op: OpReload}, workLimit); err != nil || c.Settings[policy.Maintenance].On {
		return c.finish(err)
	}
	// A service that was down before may stay so.
	names := slices.DeleteFunc(c.names(), func(name string) bool { return before[name] != nil && before[name].Target.Node == 0 })
	if err := c.settle(ctx, names, failures); err != nil {
		return fmt.Errorf("all nodes have read their files, but %w", err)
	}
	return c.finish(c.requireRunning(names...))
}

func history(ctx context.Context, c *call) error {
	answers, err := c.ask(ctx, Message{Op: OpHistory}, answerLimit)
	var events []Event
	for _, answer := range answers {
		events = append(events, answer.Events...)
	}
	compare := func(a, b Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Kind, b.Kind))
	}
	slices.SortFunc(events, compare)
	for _, e := range slices.CompactFunc(events, func(a, b Event) bool { return compare(a, b) == 0 }) {
		switch {
		case err != nil, c.name != "" && e.Service != "" && e.Service != c.name:
		case c.env.JSON:
			err = cli.PrintJSON(e)
		default:
			line := strings.TrimSuffix(strings.TrimSpace(e.Service+" "+e.Kind)+": "+e.Why, ": ")
			err = cli.Printf("%s %s %s\n", cli.Timestamp(e.Time.Local()), c.label(e.Node), cli.Escape(line))
		}
	}
	return err
}

func fenceTest(ctx context.Context, c *call) error {
	answers, err := c.askAll(ctx, Message{Op: OpFenceTest, Node: c.node}, workLimit)
	for _, r := range c.reports() {
		switch answer := answers[r.Member]; {
		case c.env.JSON:
			if answer.Op == "" {
				answer.Error = "it does not answer"
			}
			err = errors.Join(err, cli.PrintJSON(struct {
				From   ipc.NodeID `json:"from"`
				Result string     `json:"result,omitzero"`
				Error  string     `json:"error,omitzero"`
			}{r.Member.Node, answer.Result, answer.Error}))
		case answer.Result != "":
			err = errors.Join(err, cli.Printf("%s: %s\n", c.label(r.Member.Node), cli.Escape(answer.Result)))
		}
	}
	return err
}

func confirm(ctx context.Context, c *call) error {
	reports := c.fresh()
	i := slices.IndexFunc(reports, func(r *policy.Report) bool { return r.Online != nil && r.View == c.lock().View })
	if i < 0 {
		return fmt.Errorf("%s is not waiting to be fenced; the state is %q", c.label(c.node), c.lock().State)
	}
	member := reports[i].Member
	answers, err := c.ask(ctx, Message{Op: OpConfirm, Node: c.node, Members: []cpg.Member{member}, View: reports[i].View}, workLimit)
	switch answer := answers[member]; {
	case err != nil:
		return err
	case answer.Op == "":
		return fmt.Errorf("the failover on %s has gone; look at the status, and try again", c.label(member.Node))
	case answer.Error != "":
		return errors.New(cli.Escape(answer.Error))
	}
	return nil
}
