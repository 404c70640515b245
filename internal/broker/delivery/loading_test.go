package delivery

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestOnlyASlowLoadIsLogged(t *testing.T) {
	for want, left := range map[string][]int64{
		``: {900, 0},
		`.*loading .* pages_left=500 pages=900\n.*loading .* pages_left=20 pages=900\n.*loaded .* pages=900\n`: {900, 500, 20, 0},
	} {
		ticks := make(chan time.Time, len(left))
		for range left[1:] {
			ticks <- time.Time{}
		}
		var lines strings.Builder
		logLoading(t.Context(), slog.New(slog.NewTextHandler(&lines, nil)), ticks, func() (next int64, _ error) {
			next, left = left[0], left[1:]
			return next, nil
		})
		if !regexp.MustCompile("^"+want+"$").MatchString(lines.String()) || len(ticks) > 0 {
			t.Errorf("with %d ticks unused, the log is %q, want %q", len(ticks), lines.String(), want)
		}
	}
}
