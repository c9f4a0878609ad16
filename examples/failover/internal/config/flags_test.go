package config

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, args string) (*Config, error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	config := Flags(flags)
	require.NoError(t, flags.Parse(strings.Fields(args)))
	return config(flags.Args())
}

func TestFlagsAreAShortWayToWriteAFile(t *testing.T) {
	for args, file := range map[string]string{
		"-name a true":                        service("a", ""),
		"-name a -no-fence -resource ocf:a:b": resource("agent = 'ocf:a:b'"),
		`-name a -resource ocf:a:b -param x=1=2 -param y= -address 10.0.0.5/24 -interface eth0 -resource ocf:a:b -stop s -monitor m
		-monitor-every 1s -grace 2s -action-timeout start=3s -max-failures 4 -stable-after 5s -delay 6s
		-fence f -fence-timeout 7s -fence-delay 0 -startup-grace 8s -watchdog /w -stop-time 9s true -fence`: `
			watchdog = '/w'
			stop-time = '9s'
			startup-grace = '8s'
			fence = { command = 'f', timeout = '7s', delay = '0s' }
			[service.a]
			monitor = 'm'
			monitor-every = '1s'
			grace = '2s'
			action-timeout.start = '3s'
			max-failures = 4
			stable-after = '5s'
			delay = '6s'
			resource = [{ agent = 'ocf:a:b', params = { y = '', x = '1=2' } }, { address = '10.0.0.5/24', interface = 'eth0' },
				{ agent = 'ocf:a:b' }, { command = ['true', '-fence'], stop = 's' }]`,
	} {
		c, err := parse(t, args)
		require.NoError(t, err, args)
		assert.Equal(t, public(mustLoad(t, file)), public(c), args)
		assert.Equal(t, os.ErrInvalid, c.At(c.Services[0], 0, os.ErrInvalid))
	}
}

func TestAMistakeInTheFlagsGetsItsCure(t *testing.T) {
	const agent = "-name a -no-fence -resource ocf:a:b "
	for args, says := range map[string]string{
		"":                                     "-name is required, and has at most 119 bytes",
		"stauts":                               `-name is required before CMD, which here is "stauts"`,
		"-name a":                              "CMD is missing",
		"-name a status":                       "a subcommand comes before the flags",
		"-name a no-such-program":              "executable file not found",
		"-name a -address 10.0.0.5/24":         "",
		"-name a -resource ocf:a:b":            "add -watchdog /dev/watchdog, or -fence CMD, or -no-fence",
		"-name a -stop b true":                 "add -watchdog /dev/watchdog, or -fence CMD, or -no-fence",
		"-name a -param a=hunter2 true":        "-param must follow a -resource",
		agent + "-stop b":                      "CMD is missing",
		agent + "-fence b":                     "-no-fence contradicts the fence",
		agent + "-fence=":                      "-fence is empty",
		agent + "-resource ocf:..:x":           "-resource must have the form ocf:PROVIDER:TYPE",
		agent + "-param hunter2":               "-param must have the form NAME=VALUE",
		agent + "-param a=1 -param a=hunter2":  "has that parameter already",
		agent + "-param a=1 password=hunter2":  "each parameter needs a -param of its own, as in -param password=VALUE",
		agent + "-interface eth0":              "must follow an -address",
		agent + "-monitor a -monitor b":        "-monitor takes one command",
		agent + "-monitor-every 30":            "-monitor-every needs a unit; for seconds, write 30s",
		agent + "-monitor-every 0":             "-monitor-every must be positive",
		agent + "-fence-delay -1s":             "-fence-delay must not be negative",
		agent + "-action-timeout promote=1s":   "the actions are start, stop and monitor",
		agent + "-action-timeout stop=forever": "-action-timeout must be a duration",
	} {
		_, err := parse(t, args)
		assertProblem(t, err, says, args)
	}
}
