package quota

import (
	"testing"
	"time"
)

func TestABucketHoldsASecondAndMakesOthersWaitForItsDebt(t *testing.T) {
	now := time.Unix(1000, 0)
	b := NewBucket(100, now)
	for i, step := range []struct {
		pass time.Duration
		take int64
		wait time.Duration
	}{
		{0, 100, 0},
		{0, 300, 3 * time.Second},
		{time.Second, 0, 2 * time.Second},
		{-time.Hour, 0, 2 * time.Second},
		{0, -100, time.Second},
		{time.Hour, 150, time.Second / 2},
		{0, 1 << 62, time.Hour},
	} {
		now = now.Add(step.pass)
		if b.Take(now, step.take); b.Wait(now) != step.wait {
			t.Errorf("step %d: the wait is %v, want %v", i, b.Wait(now), step.wait)
		}
	}
}
