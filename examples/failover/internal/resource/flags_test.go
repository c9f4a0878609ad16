package resource

import (
	"flag"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(args string) (*Group, error) {
	g, flags := new(Group), flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	g.Flags(flags)
	return g, flags.Parse(strings.Fields(args))
}

func TestBadFlagsAreRefused(t *testing.T) {
	for args, says := range map[string]string{
		"-resource IPaddr2":                       "must have the form ocf:PROVIDER:TYPE",
		"-resource systemd:nginx":                 "must have the form ocf:PROVIDER:TYPE",
		"-resource ocf:..:x":                      "must have the form ocf:PROVIDER:TYPE",
		"-resource ocf:a:b/c":                     "must have the form ocf:PROVIDER:TYPE",
		"-param a=1 -resource ocf:a:b":            "must follow a -resource",
		"-resource ocf:a:b -param a":              "must have the form NAME=VALUE",
		"-resource ocf:a:b -param =1":             "must have the form NAME=VALUE",
		"-resource ocf:a:b -param a=1 -param a=2": "has that parameter already",
		"-stop=":                                    "not empty",
		"-monitor a -monitor b":                     "takes one command",
		"-action-timeout promote=1s":                "the actions are",
		"-action-timeout 0":                         "positive duration",
		"-action-timeout 1m -action-timeout stop=x": "positive duration",
	} {
		_, err := parse(args)
		assert.ErrorContains(t, err, says, args)
	}
}

func TestAFlagGoesBeforeTheAgentsAdvice(t *testing.T) {
	g, err := parse("-action-timeout start=5m")
	require.NoError(t, err)
	assert.Equal(t, 5*time.Minute, g.limit("start", time.Hour))
	assert.Equal(t, time.Hour, g.limit("stop", time.Hour))
	assert.Equal(t, 20*time.Second, g.limit("stop", 0))

	g, err = parse("-action-timeout start=5m -action-timeout 1m")
	require.NoError(t, err)
	assert.Equal(t, 5*time.Minute, g.limit("start", time.Hour))
	assert.Equal(t, time.Minute, g.limit("stop", time.Hour))
}

func TestAdviceIsReadInAllItsUnits(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"20": 20 * time.Second, "20s": 20 * time.Second, "20 S": 20 * time.Second, "1500ms": 1500 * time.Millisecond,
		"2m": 2 * time.Minute, "2min": 2 * time.Minute, "1h": time.Hour, "": 0, "-1": 0, "soon": 0, "3weeks": 0,
	} {
		assert.Equal(t, want, parseTimeout(text), text)
	}
}
