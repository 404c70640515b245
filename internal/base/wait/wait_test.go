package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"waybill/internal/base/wait"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		if first, second := wait.Sleep(ctx, time.Minute), wait.Sleep(ctx, time.Minute); !first || second {
			t.Errorf("two minutes within 90s gave %v and %v", first, second)
		}
	})
}

func TestWakeLeavesOneSignal(t *testing.T) {
	ch := make(chan struct{}, 1)
	wait.Wake(ch)
	wait.Wake(ch)
	if len(ch) != 1 {
		t.Errorf("%d signals", len(ch))
	}
}
