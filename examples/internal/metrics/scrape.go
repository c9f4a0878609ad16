package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/go-corosync/corosync/examples/internal/cli"
)

// A collector describes nothing in advance, since its metrics come and go.
type collector func(Scrape)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(Scrape{out}) }

// A Scrape takes the values for one request. Labels are given as names and values in turn.
// A value can be any bytes, and appears as the commands print it.
type Scrape struct{ out chan<- prometheus.Metric }

// Gauge adds a value that can rise and fall.
func (s Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Bool adds a gauge that is 1 or 0.
func (s Scrape) Bool(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Counter adds a total.
func (s Scrape) Counter(name, help string, value uint64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, float64(value), labels)
}

func (s Scrape) add(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i < len(pairs); i += 2 {
		labels[pairs[i]] = cli.Escape(pairs[i+1])
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
}
