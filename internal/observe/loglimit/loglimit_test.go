package loglimit

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStatementGetsItsBurstThenItsRateAndTheRestIsCounted(t *testing.T) {
	for _, c := range []struct {
		rate            int
		level           slog.Level
		written, counts int
	}{{2, slog.LevelWarn, 22, 2}, {-1, slog.LevelWarn, 60, 0}, {2, slog.LevelDebug, 60, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			logger := New(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})), c.rate).Logger()
			for range 2 {
				for i := range 30 {
					logger.With("client", i).Log(t.Context(), c.level, "refused")
				}
				time.Sleep(time.Second)
				synctest.Wait()
			}
			counts := strings.Count(log.String(), "line=refused lines_skipped=10\n") + strings.Count(log.String(), "line=refused lines_skipped=28\n")
			if strings.Count(log.String(), "msg=refused") != c.written || counts != c.counts {
				t.Errorf("%+v gave:\n%s", c, &log)
			}
		})
	}
}
