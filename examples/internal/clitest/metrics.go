package clitest

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// MetricsAddr is free on each node, since that has a network of its own.
const MetricsAddr = "127.0.0.1:9664"

// AwaitMetrics scrapes a node until each pattern matches a whole line, and returns that scrape.
func AwaitMetrics(tb testing.TB, node *ipctest.Node, patterns ...string) string {
	tb.Helper()
	ctx := await.Context(tb)
	for last := ""; ; time.Sleep(250 * time.Millisecond) {
		out, err := node.Command(ctx, "curl", "-fsS", "--noproxy", "*", "http://"+MetricsAddr+"/metrics").CombinedOutput()
		require.NoError(tb, ctx.Err(), "no scrape has all of %q; the last was:\n%s", patterns, last)
		if err == nil || last == "" {
			last = string(out)
		}
		if err == nil && !slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile("(?m)^" + p + "$").MatchString(last) }) {
			return last
		}
	}
}

// CheckMetrics has promtool check a scrape. That must also have each series with the prefix on which
// the alert rules are tested, with the same names of labels. It is for tests in a command's directory.
func CheckMetrics(tb testing.TB, scrape, prefix string) {
	tb.Helper()
	cmd := exec.CommandContext(await.Context(tb), "promtool", "check", "metrics")
	cmd.Stdin = strings.NewReader(scrape)
	out, err := cmd.CombinedOutput()
	assert.NoError(tb, err, "%s", out)

	tests, err := os.ReadFile("../internal/metrics/testdata/alerts_test.yml")
	require.NoError(tb, err)
	shape := func(text string) string { // Prometheus adds the job.
		return regexp.MustCompile(`\{job="\w+"\}|job="\w+",|="(\\.|[^"\\])*"`).ReplaceAllString(text, "")
	}
	all := regexp.MustCompile(`series: '(`+prefix+`.*)'`).FindAllStringSubmatch(string(tests), -1)
	require.NotEmpty(tb, all)
	for _, series := range all {
		assert.Contains(tb, shape(scrape), "\n"+shape(series[1])+" ")
	}
}
