package units

import (
	"fmt"
	"time"
)

// Roughly writes a duration in its two largest units, rounded down, around a separator:
// 850ms, 12s, 4m10s, 3h5m, 2d7h.
func Roughly(d time.Duration, separator string) string {
	const day = 24 * time.Hour
	both := func(large time.Duration, largeName string, small time.Duration, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%s%s%d%s", d/large, largeName, separator, rest, smallName)
		}
		return fmt.Sprintf("%d%s", d/large, largeName)
	}
	switch {
	case d < time.Millisecond:
		return "0s"
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return both(time.Minute, "m", time.Second, "s")
	case d < day:
		return both(time.Hour, "h", time.Minute, "m")
	}
	return both(day, "d", time.Hour, "h")
}
