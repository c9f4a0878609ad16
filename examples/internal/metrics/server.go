// Package metrics serves a command's metrics to Prometheus. docs/metrics.md lists them.
package metrics

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
)

const (
	// These leave a daemon the descriptors and the processor that it needs to stop and to fence.
	maxConnections, maxScrapes = 16, 4
	// timeout bounds the reading of a request, and then the collecting. Both together are
	// within Prometheus's default of 10 s.
	timeout = 4 * time.Second
)

// An Addr is where metrics are served. If it is empty, they are not.
type Addr string

// Flag declares -metrics.
func (a *Addr) Flag(flags *flag.FlagSet) {
	// The example avoids the port of clusterinfo.service, on which a daemon would then fail to start.
	flags.Func("metrics", "serve metrics for Prometheus at http://`ADDR`/metrics, such as localhost:9665 or :9665", func(text string) error {
		if _, port, err := net.SplitHostPort(text); err != nil || port == "" || port == "0" {
			return errors.New("it must be HOST:PORT or :PORT, such as localhost:9665")
		}
		*a = Addr(text)
		return nil
	})
}

// Serve calls collect for each scrape, until stop is called. Scrapes can overlap, and stop
// waits for none of them.
func (a Addr) Serve(log *slog.Logger, collect func(Scrape)) (stop func(), err error) {
	if a == "" {
		return func() {}, nil
	}
	l, err := net.Listen("tcp", string(a))
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w", err)
	}
	return serve(l, log, collect), nil
}

func serve(l net.Listener, log *slog.Logger, collect collector) (stop func()) {
	warnings := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(collect)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: warnings, MaxRequestsInFlight: maxScrapes, Timeout: timeout, DisableCompression: true,
		ErrorHandling: promhttp.ContinueOnError, // A node that is configured twice repeats its series.
	}))
	server := &http.Server{Handler: mux, ErrorLog: warnings, ReadTimeout: timeout, WriteTimeout: 2 * timeout, MaxHeaderBytes: 16 << 10}
	server.SetKeepAlivesEnabled(false) // An idle connection would take up one of the few places.
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(netutil.LimitListener(l, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "cause", err)
		}
	}()
	return func() {
		_ = server.Close() // Nothing is left to do about an error.
		<-done
	}
}
