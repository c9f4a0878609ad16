package config

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// load reads a text as the file f, in a directory of its own.
func load(t *testing.T, text string) (*Config, error) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("f", []byte(text), 0o600))
	return Load("f")
}

func mustLoad(t *testing.T, text string) *Config {
	c, err := load(t, text)
	require.NoError(t, err, text)
	return c
}

// public leaves out the positions.
func public(c *Config) Config {
	return Config{Watchdog: c.Watchdog, Fence: c.Fence, StopTime: c.StopTime, StartupGrace: c.StartupGrace, Services: c.Services}
}

// service is one line that defines a service with a command.
func service(name, keys string) string {
	return fmt.Sprintf("service.%s = { resource = [{ command = ['true'] }], %s }\n", name, keys)
}

// resource has its keys from line 3 on.
func resource(keys string) string { return "fence.none = true\n[[service.a.resource]]\n" + keys }

// assertProblem expects exactly one problem, or none if says is empty.
func assertProblem(t *testing.T, err error, says, input string) {
	t.Helper()
	if says == "" {
		assert.NoError(t, err, "%.200s", input)
	} else if assert.ErrorContains(t, err, says, "%.200s", input) {
		assert.NotContains(t, err.Error(), "\n", "%.200s", input)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/failover.toml")
	require.NoError(t, err)
	want := Config{
		Watchdog: "/dev/watchdog", StopTime: 5 * time.Second, StartupGrace: 2 * time.Minute,
		Fence: Fence{Agent: "fence_ipmilan", Timeout: 30 * time.Second, Nodes: map[string]map[string]string{
			"node1": {"ip": "192.0.2.11", "lanplus": "true", "password": "hunter2"}, "2": {"ipport": "623"},
		}},
		Services: []*Service{{
			Name: "batch", Resources: []Resource{{Unit: "batch.service"}},
			MonitorEvery: 10 * time.Second, Grace: 10 * time.Second, MaxFailures: 3, StableAfter: time.Minute,
		}, {
			Name: "db", Nodes: []string{"node1", "2"}, Failback: true, Timeouts: map[string]time.Duration{"": time.Minute},
			Resources: []Resource{
				{Agent: "ocf:heartbeat:redis", Params: map[string]string{"port": "6379", "version": "1.10", "mode": "0o640", "password": "café"}},
				{Address: netip.MustParsePrefix("2001:db8::50/64"), Interface: "eth0"},
			},
			MonitorEvery: 10 * time.Second, Grace: 10 * time.Second, MaxFailures: 3, StableAfter: time.Minute,
		}, {
			Name: "web", With: "db", Avoid: []string{"batch"}, Timeouts: map[string]time.Duration{"start": 5 * time.Minute},
			Resources:    []Resource{{Command: []string{"python3", "-m", "http.server", "8080"}, Stop: "rm -f /run/web"}},
			Monitor:      "curl -fsS http://localhost:8080/healthz\n",
			MonitorEvery: time.Second, Grace: 3 * time.Second, MaxFailures: 5, StableAfter: time.Hour, Delay: 100 * time.Millisecond,
		}},
	}
	clean := string(data)
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, " = ", "\t=\t"), strings.TrimSpace(clean)} {
		c := mustLoad(t, text)
		assert.Equal(t, want, public(c))
		assert.EqualError(t, c.At(c.Services[1], -1, os.ErrInvalid), "f:36: invalid argument")
		assert.EqualError(t, c.At(c.Services[1], 1, os.ErrInvalid), "f:45: invalid argument")
		assert.ErrorIs(t, c.At(c.Services[0], 0, os.ErrInvalid), os.ErrInvalid)
	}
	assert.Equal(t, Config{StopTime: 2 * time.Second, StartupGrace: time.Minute, Fence: Fence{Delay: 10 * time.Second}}, public(mustLoad(t, "")))
}

func TestAMistakeInTheFileGetsItsLineAndItsCure(t *testing.T) {
	services := func(n int) string {
		var b strings.Builder
		for i := range n {
			b.WriteString(service(fmt.Sprint(i), ""))
		}
		return b.String()
	}
	for _, c := range [][2]string{
		{"\xff\xfea\x00", "f:1: the file is in UTF-16"},
		{"a\x00=\x001\x00", "f:1: the file is in UTF-16"},
		{"\n# caf\xe9", "f:2: this line is not in UTF-8"},
		{"\nwatchdog = “/dev/watchdog”", "f:2: this line has curly quotes"},
		{"watchdog\u00a0= 'x'", "f:1: this line has a no-break space"},
		{"[fence]\rnone = true\r", "f:1: this line has a carriage return"},
		{"\npassword = hunter2", "f:2: this is not TOML (unexpected character);"},
		{"password = nopass", "f:1: this is not TOML (expected a value);"},
		{"password = topsecret", "f:1: this is not TOML (expected a value);"},
		{`password = "a\hunter2"`, "f:1: this is not TOML (invalid escape character);"},
		{"\nstop-time = 30s", "f:2: this is not TOML (strings must be quoted); write [table] or key = \"text\", with quotes also around a duration"},
		{"\n\nx = [1,\n", "f:3: this is not TOML"},
		{"\n\nx =", "f:3: this is not TOML"},
		{"[fence]\n[fence]", `f:2: "fence" is already defined in line 1`},
		{resource("unit = 'a'\nunit = 'b'"), `f:4: "unit" is already defined in line 3`},
		{"#" + strings.Repeat(" ", maxFileBytes), "f:1: the file is larger than the limit of 4 MiB"},
		{services(1000), ""},
		{services(1001), "f:1: there are 1001 services, and the limit is 1000"},
		{service(strings.Repeat("a", 119), ""), ""},
		{service(strings.Repeat("a", 120), ""), "f:1: a service's name must have 1 to 119 bytes"},
		{service("''", ""), "f:1: a service's name must have 1 to 119 bytes"},

		{"[fence]\nwatchdog = '/dev/watchdog'", `f:2: unknown key "watchdog"; watchdog belongs at the top`},
		{service("a", "monitor_every = '1s'"), `f:1: unknown key "monitor_every"; write monitor-every`},
		{resource("unit = 'a'\nmonitor = 'true'"), `f:4: unknown key "monitor"; monitor belongs under [service.NAME]`},
		{"[services.a]", `f:1: unknown key "services"; write service`},
		{"color = 1", "the keys here are watchdog, stop-time,"},
		{"[[service]]", `f:1: "service" must be a table, as in [service.NAME]`},
		{"[service.a]", `f:1: service "a" has no list of resources`},
		{"[service.a]\n[service.a.resource]\nunit = 'a'", "f:2: service \"a\" has no list of resources; begin each with [[service.NAME.resource]], in double brackets"},

		{"watchdog = true", "f:1: watchdog must be the path of a device"},
		{"stop-time = 30", `f:1: stop-time needs a unit; for seconds, write "30s"`},
		{"stop-time = '0s'", "f:1: stop-time must be positive"},
		{"startup-grace = '-1s'", "f:1: startup-grace must not be negative"},
		{"fence.delay = '1 minute'", "f:1: delay must be a duration"},
		{service("a", "failback = 'yes'"), "f:1: failback must be true or false"},
		{service("a", "max-failures = 0"), "f:1: max-failures must be at least 1"},
		{service("a", "monitor = ' '"), "f:1: monitor is empty"},
		{service("a", "nodes = []"), "f:1: nodes must have 1 to 384 entries"},
		{service("a", "action-timeout.promote = '1s'"), "the actions are start, stop and monitor"},

		{resource(""), "f:2: a resource needs exactly one of"},
		{resource("unit = 'a'\ncommand = ['b']"), "f:2: a resource needs exactly one of"},
		{resource("command = 'a b'"), "f:3: command must be a list"},
		{resource("command = []"), "f:3: command must be a list"},
		{resource("command = ['a',\n\"\\u0000\"]"), "f:4: command has a NUL"},
		{resource("unit = 'a'\nstop = 'b'"), "f:4: stop belongs to a resource with command"},
		{resource("unit = 'a'\n[service.a]\nstop = 'b'"), "f:5: a service's stop needs exactly one command"},
		{resource("command = ['a']\n[[service.a.resource]]\ncommand = ['b']\n[service.a]\nstop = 'b'"), "f:7: a service's stop needs exactly one command"},
		{resource("unit = 'a b'"), `f:3: "a b.service" is not the name of a unit`},
		{resource("unit = 'a@.service'"), "is not the name of a unit"},
		{resource(`unit = 'srv-a\x2db.mount'`), ""},
		{resource("unit = 'php8.2@a'\n[[service.b.resource]]\nunit = 'php8.2@a.service'"), `f:4: service "a" has the unit "php8.2@a.service" already`},
		{resource("agent = 'IPaddr2'"), "f:3: agent must have the form ocf:PROVIDER:TYPE"},
		{resource("agent = 'ocf:a:b'\n[service.a.resource.params]\npassword = \"hunter2\\u0000\""), "f:5: password has a NUL"},
		{resource("agent = 'ocf:a:b'\nparams.password = ['hunter2']"), "f:4: password takes one value"},
		{resource("agent = 'ocf:a:b'\nparams = 'password=hunter2'"), `f:4: "params" must be a table`},
		{resource("agent = 'ocf:a:b'\nparams.'password=hunter2' = ''"), "f:4: a name here may have only"},
		{resource("address = '10.0.0.5'"), "f:3: address \"10.0.0.5\" must be an IP address with its prefix length"},
		{resource("agent = 'ocf:a:B'\nparams = {x = 1, y = 2}\n[[service.b.resource]]\nagent = 'ocf:a:B'\nparams = {y = '2', x = 1}"), `f:5: service "a" has the agent ocf:a:B with these params already`},
		{resource("address = '10.0.0.5/24'\n[[service.a.resource]]\naddress = '10.0.0.5/16'"), `f:4: service "a" has the address 10.0.0.5 already`},

		{"[[service.a.resource]]\nunit = 'a'", `add watchdog = "/dev/watchdog" at the top, or a [fence] with an agent or a command, or a [fence] with none = true`},
		{"\n" + service("a", "stop = 'b'"), `f:2: service "a" could run twice`},
		{"fence.none = false\n[[service.a.resource]]\nagent = 'ocf:a:b'", `f:2: service "a" could run twice`},
		{"watchdog = '/dev/watchdog'\nfence.none = true", "f:2: none = true contradicts the watchdog"},
		{"fence.command = 'a'\nfence.none = true", "f:2: none = true contradicts the fence"},
		{"fence.agent = 'a'\nfence.command = 'b'", "f:2: the fence has both an agent and a command"},
		{"[fence.node.a]", "f:1: [fence.node.NAME] has the settings of a fence agent; add agent"},

		{service("a", "with = 'b'"), `f:1: with names "b", but there is no such service`},
		{service("a", "avoid = ['b']"), `f:1: avoid names "b", but there is no such service`},
		{service("a", "with = 'a'"), "f:1: with names the service itself"},
		{service("a", "avoid = 'a'"), "f:1: avoid names the service itself"},
		{service("a", "avoid = 'b'") + service("b", "avoid = 'a'"), ""},
		{service("a", "") + service("b", "with = 'a'") + service("c", "with = 'a', avoid = 'b'"), `f:3: "c" avoids "b", but with ties them`},
		{service("a", "nodes = 'x'") + service("b", "with = 'a'") + service("c", "with = 'b', nodes = 'y'"), `f:3: "c" shares no node`},
		{service("a", "") + service("b", "with = 'a', nodes = 1") + service("c", "with = 'a', nodes = 2"), `f:3: "c" shares no node`},
		{service("a", "nodes = 'x'") + service("b", "with = 'a', nodes = 1"), ""},
	} {
		_, err := load(t, c[0])
		assertProblem(t, err, c[1], c[0])
	}
}

func TestAllProblemsAreReportedInTheOrderOfTheirLines(t *testing.T) {
	_, err := load(t, service("b", "with = 'a'")+service("a", "with = 'b'")+service("c", "with = 'a'")+"stop-time = 1")
	require.Error(t, err)
	assert.Regexp(t, `^f:1: with leads from "b" over "a" back to "b".*\nf:2: with leads .*\nf:4: stop-time .*$`, err.Error())
}

func TestOnlyAHostAddressCanFloat(t *testing.T) {
	for says, addresses := range map[string]string{
		"":                      "10.0.0.5/24 10.0.1.0/16 10.0.0.255/16 10.0.0.0/31 10.0.0.255/32 2001:db8::ff/120 fe80::5/64",
		"is not a host address": "10.0.0.0/24 10.0.0.255/24 10.0.0.5/0 0.0.0.0/32 255.255.255.255/32 127.0.0.2/8 224.0.0.1/24 2001:db8::/64 ff02::1/64 ::1/128 ::ffff:10.0.0.5/120",
	} {
		for address := range strings.FieldsSeq(addresses) {
			_, err := load(t, resource("address = '"+address+"'"))
			assertProblem(t, err, says, address)
		}
	}
}

func TestEveryCutOfAFileLoadsOrGetsALine(t *testing.T) {
	data, err := os.ReadFile("testdata/failover.toml")
	require.NoError(t, err)
	for i := range data {
		for _, text := range []string{string(data[:i]), string(data[:i]) + string(data[i+1:])} {
			if _, err := load(t, text); err != nil {
				require.Regexp(t, `^(f:[1-9]\d*: .*\n)+$`, err.Error()+"\n")
				require.NotRegexp(t, `unter2|U\+|%!`, err.Error())
			}
		}
	}
}
