package bridge

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/broker"
	"waybill/internal/observe/alert"
	"waybill/internal/observe/metrics"
)

// The kinds of alert about a source, which is their subject.
const (
	SourceFailing  = "source_failing"
	SourceLag      = "source_lag"
	SourceSetAside = "source_set_aside"
)

const (
	// failingGrace lets a reconnection pass without an alert.
	failingGrace = 10 * time.Second
	// relearnTime is how long a reader may need after a restart to find its trouble again.
	relearnTime    = 30 * time.Second
	setAsideLinger = time.Hour
)

// Lagging reports whether more is waiting upstream than the source allows.
func (s *Source) Lagging(status Status) bool {
	return s.MaxLag > 0 && status.Lag != nil && *status.Lag > s.MaxLag
}

// Alerts is an alert.Check.
func (s *Sources) Alerts(_ context.Context, ns *broker.Namespace) (conditions []alert.Condition, _ error) {
	for name, w := range s.workersOf(ns.Name()) {
		status := w.Status()
		raise := func(kind string, severity alert.Severity, grace time.Duration, format string, args ...any) {
			conditions = append(conditions, alert.Condition{
				Alert: alert.Alert{Kind: kind, Subject: name, Severity: severity, Detail: fmt.Sprintf(format, args...)},
				For:   grace, Relearn: relearnTime,
			})
		}
		if status.State == Failing {
			raise(SourceFailing, alert.Critical, failingGrace, "Source %s is not bringing messages in: %s", name, status.LastError)
		}
		if w.source.Lagging(status) {
			raise(SourceLag, alert.Warning, 0, "Source %s has %d messages waiting upstream, and its max_lag is %d.", name, *status.Lag, w.source.MaxLag)
		}
		if last := status.SetAside; ns.Now().Sub(last.At) < setAsideLinger {
			raise(SourceSetAside, alert.Warning, 0, "Source %s set a message aside in topic %s (%s): %s. Set aside in all: %d.",
				name, SetAsideTopic, last.Position, last.Reason, last.Count)
		}
	}
	return conditions, nil
}

var (
	sourceUp         = metrics.NewGauge("source_up", "Whether a source is running. A paused one has no series.", "source", "kind")
	sourceLag        = metrics.NewGauge("source_lag_messages", "Messages waiting upstream, as last measured.", "source")
	sourceLastError  = metrics.NewGauge("source_last_error_timestamp_seconds", "When a source last failed.", "source")
	sourcePublished  = metrics.NewCounter("source_published_total", "Messages published as events.", "source")
	sourceDuplicates = metrics.NewCounter("source_duplicates_total", "Messages read again, and not published again.", "source")
	sourceSetAside   = metrics.NewCounter("source_set_aside_total", "Messages that could not be published.", "source")
)

// Metrics is a metrics.Source.
func (s *Sources) Metrics(_ context.Context, ns *broker.Namespace, out metrics.Samples) error {
	for name, w := range s.workersOf(ns.Name()) {
		status, kind := w.Status(), w.source.Upstream().Kind()
		switch status.State {
		case Running:
			out.Add(sourceUp, 1, name, kind)
		case Connecting, Failing:
			out.Add(sourceUp, 0, name, kind)
		}
		if status.Lag != nil {
			out.Add(sourceLag, float64(*status.Lag), name)
		}
		if !status.LastErrorAt.IsZero() {
			out.Add(sourceLastError, float64(status.LastErrorAt.Unix()), name)
		}
		out.Add(sourcePublished, float64(status.Published), name)
		out.Add(sourceDuplicates, float64(status.Duplicates), name)
		out.Add(sourceSetAside, float64(status.SetAside.Count), name)
	}
	return nil
}
