package commit

import (
	"testing"
	"time"
	"unsafe"
)

// stepped is t after the system's clock has been set by some seconds, which leaves the monotonic reading alone.
// The time package has no call that makes one. With that reading, the seconds start at bit 30 of a Time's first word.
func stepped(t time.Time, seconds int64) time.Time {
	*(*int64)(unsafe.Pointer(&t)) += seconds << 30
	return t
}

func TestAWallClockThatIsSetBackAndPutRightLeavesTheClockRight(t *testing.T) {
	const tenDays = 10 * 24 * 60 * 60
	began := time.Now()
	wall := began
	c := clock{wall: func() time.Time { return wall }}
	c.now()

	if wall = stepped(began.Add(10*time.Second), -tenDays); wall.Unix() != began.Unix()+10-tenDays || wall.Sub(began) != 10*time.Second {
		t.Fatalf("the test's step gave %v", wall)
	}
	if got, want := c.now(), began.Add(9*time.Second).UnixMilli(); got != want {
		t.Errorf("while the wall clock is behind it reads %d, want %d", got, want)
	}
	wall = began.Add(20 * time.Second)
	if got := c.now(); got != wall.UnixMilli() {
		t.Errorf("it is %v ahead", time.UnixMilli(got).Sub(wall))
	}
}
