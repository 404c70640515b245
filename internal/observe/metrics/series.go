// Package metrics exports the broker's state to Prometheus. Every value is read at the scrape, so
// nothing is paid for it on the way of an event.
package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
)

// Family is a named set of series. Each has the label namespace, and then the family's own.
// Label values must come from a bounded set: never a key, an id or an error's text.
type Family struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
	// about is the name of its first label, after the namespace.
	about auth.Kind
}

// NewGauge declares a family of values that go up and down. The name gets the prefix waybill_.
func NewGauge(name, help string, labels ...string) Family {
	return newFamily(prometheus.GaugeValue, name, help, labels)
}

// NewCounter is NewGauge for totals, whose names end in _total.
func NewCounter(name, help string, labels ...string) Family {
	return newFamily(prometheus.CounterValue, name, help, labels)
}

func newHistogram(name, help string, labels ...string) Family {
	return newFamily(prometheus.UntypedValue, name, help, labels)
}

func newFamily(valueType prometheus.ValueType, name, help string, labels []string) Family {
	var about auth.Kind
	if len(labels) > 0 {
		about = auth.Kind(labels[0])
	}
	return Family{prometheus.NewDesc("waybill_"+name, help, append([]string{"namespace"}, labels...), nil), valueType, about}
}

// Source adds a namespace's series to a scrape. One that fails is counted in
// waybill_metrics_sources_failing, and the rest of the scrape is served.
type Source func(ctx context.Context, ns *broker.Namespace, out Samples) error

// Samples takes the series of one namespace.
type Samples struct {
	namespace string
	metrics   chan<- prometheus.Metric
	// viewer is nil for one who may see all.
	viewer *auth.User
}

// Add reports one series, with a value for each of the family's own labels.
func (s Samples) Add(f Family, value float64, labels ...string) {
	if !s.shows(f, labels) {
		return
	}
	s.metrics <- prometheus.MustNewConstMetric(f.desc, f.valueType, value, s.labelValues(labels)...)
}

func (s Samples) addHistogram(f Family, h *commit.Histogram, labels ...string) {
	s.addBuckets(f, commit.HistogramBounds[:], h.Counts[:], h.Sum, labels...)
}

func (s Samples) addBuckets(f Family, bounds []time.Duration, counts []uint64, sum time.Duration, labels ...string) {
	if !s.shows(f, labels) {
		return
	}
	buckets := make(map[float64]uint64, len(bounds))
	var count uint64
	for i, n := range counts {
		count += n
		if i < len(bounds) {
			buckets[bounds[i].Seconds()] = count
		}
	}
	s.metrics <- prometheus.MustNewConstHistogram(f.desc, count, sum.Seconds(), buckets, s.labelValues(labels)...)
}

func (s Samples) labelValues(labels []string) []string {
	values := append(make([]string, 0, 1+len(labels)), s.namespace)
	for _, label := range labels {
		values = append(values, strings.ToValidUTF8(label, "\uFFFD"))
	}
	return values
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
