package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const (
	lockP999Millis    = "ms or less, the lock's p99.9 hold"
	lockLongestMillis = "ms, the lock's longest hold"
)

// lockTargets bounds how long each of the named contenders holds a namespace's lock.
func lockTargets(contenders ...string) (targets []target) {
	for _, name := range contenders {
		targets = append(targets, target{unit: lockP999Millis, of: name, atMost: 5}, target{unit: lockLongestMillis, of: name, atMost: 100})
	}
	return targets
}

// keepWorst raises a figure to value, if that is higher.
func (f figures) keepWorst(unit string, value float64) { f[unit] = max(f[unit], value) }

// recordPeaks adds the server's peak memory and the holds of its worst lock to measured. They
// start again with the process, so a run calls it before each kill and at its end, and keeps the worst.
func (s *server) recordPeaks(ctx context.Context, measured figures) error {
	memory, err := peakResidentMiB(s.PID())
	if err != nil {
		return err
	}
	measured.keepWorst(peakMemory, memory)
	return s.recordLockHolds(ctx, measured)
}

func (s *server) recordLockHolds(ctx context.Context, measured figures) error {
	answer, err := s.client.Open(ctx, http.MethodGet, "/metrics", nil, nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(answer.Body)
	if err != nil {
		return fmt.Errorf("read the metrics: %w", err)
	}
	holds, longest := families["waybill_lock_hold_seconds"].GetMetric(), families["waybill_lock_hold_max_seconds"].GetMetric()
	if len(holds) == 0 || len(longest) == 0 {
		return errors.New("the server's metrics do not say how long its lock is held")
	}
	for _, series := range longest {
		measured.keepWorst(lockLongestMillis, 1000*series.GetGauge().GetValue())
	}
	for _, series := range holds {
		// A histogram gives only a bound: that of the first bucket with 99.9% of the holds.
		bound, histogram := measured[lockLongestMillis], series.GetHistogram()
		for _, bucket := range histogram.GetBucket() {
			if 1000*bucket.GetCumulativeCount() >= 999*histogram.GetSampleCount() {
				bound = min(bound, 1000*bucket.GetUpperBound())
			}
		}
		measured.keepWorst(lockP999Millis, bound)
	}
	return nil
}
