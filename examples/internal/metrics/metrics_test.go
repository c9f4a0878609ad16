package metrics

import (
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

var discard = slog.New(slog.DiscardHandler)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func get(t *testing.T, l net.Listener) (status int, body string) {
	r, err := (&http.Client{Timeout: await.Timeout}).Get("http://" + l.Addr().String() + "/metrics")
	require.NoError(t, err)
	defer r.Body.Close()
	text, err := io.ReadAll(r.Body)
	require.NoError(t, err)
	return r.StatusCode, string(text)
}

func TestABadOrBusyAddressIsAnError(t *testing.T) {
	var addr Addr
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	addr.Flag(flags)
	for _, bad := range []string{"", "9664", "localhost", "localhost:", ":0", "http://localhost:9664", "::1:9664"} {
		assert.ErrorContains(t, flags.Set("metrics", bad), "HOST:PORT", bad)
	}
	for text, want := range map[string]string{listen(t).Addr().String(): "address already in use", "127.0.0.1:99999": "invalid port"} {
		require.NoError(t, flags.Set("metrics", text))
		_, err := addr.Serve(discard, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestTheHelpSuggestsAPortThatClusterinfosUnitLeavesFree(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	new(Addr).Flag(flags)
	unit, err := os.ReadFile("../../clusterinfo/clusterinfo.service")
	require.NoError(t, err)
	assert.NotContains(t, string(unit), regexp.MustCompile(`:\d+`).FindString(flags.Lookup("metrics").Usage))
}

func TestNamesStayTextAndStayApart(t *testing.T) {
	l := listen(t)
	defer serve(l, discard, func(s Scrape) {
		for _, name := range []string{"\xfe", "\xff", `\xff`, "a\"} 2\nb", "größe"} {
			s.Bool("up", "Help.", true, "name", name)
		}
	})()
	_, body := get(t, l)
	assert.Equal(t, `# HELP up Help.
# TYPE up gauge
up{name="\\\\xff"} 1
up{name="\\xfe"} 1
up{name="\\xff"} 1
up{name="a\"} 2\\nb"} 1
up{name="größe"} 1
`, body)
}

// Corosync accepts a reload of a file that has a node's section twice.
func TestARepeatedSeriesSpoilsNoScrape(t *testing.T) {
	l := listen(t)
	defer serve(l, discard, func(s Scrape) {
		for _, node := range []string{"a", "a", "b"} {
			s.Bool("up", "Help.", true, "node", node)
		}
	})()
	_, body := get(t, l)
	assert.Equal(t, "# HELP up Help.\n# TYPE up gauge\nup{node=\"a\"} 1\nup{node=\"b\"} 1\n", body)
}

func TestAScrapeThatHangsIsAnsweredAndHoldsUpNoStop(t *testing.T) {
	t.Parallel()
	l, hung := listen(t), make(chan struct{})
	defer close(hung)
	stop := serve(l, discard, func(Scrape) { <-hung })
	status, _ := get(t, l)
	assert.Equal(t, http.StatusServiceUnavailable, status)
	await.Return(t, stop)
}

func TestEachAlertFires(t *testing.T) {
	if t.Parallel(); testing.Short() {
		t.Skip("-short leaves out the tests that need promtool")
	}
	out, err := exec.CommandContext(await.Context(t), "promtool", "test", "rules", "testdata/alerts_test.yml").CombinedOutput()
	require.NoError(t, err, "%s", out)
	rules, err := os.ReadFile("../../../packaging/alerts.yml")
	require.NoError(t, err)
	tests, err := os.ReadFile("testdata/alerts_test.yml")
	require.NoError(t, err)
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, string(tests), `labels: '{alertname="`+alert[1]+`"}'`)
	}
}
