package commit

import "time"

// clock is the wall clock, kept from running backwards. When the wall clock is set back, standing
// still until it returns would freeze every lease and retry, so this one runs a tenth slow instead.
type clock struct {
	wall func() time.Time
	// lastWall and last are Unix nanoseconds.
	lastWall, last int64
}

// now is in Unix milliseconds.
func (c *clock) now() int64 {
	wall := c.wall().UnixNano()
	if c.lastWall != 0 && wall > c.lastWall {
		c.last += (wall - c.lastWall) / 10 * 9
	}
	c.lastWall, c.last = wall, max(c.last, wall)
	return c.last / int64(time.Millisecond)
}

// notBefore carries the promise across a restart.
func (c *clock) notBefore(unixMilli int64) { c.last = max(c.last, unixMilli*int64(time.Millisecond)) }

// TimeOf is the zero time for an unset one.
func TimeOf(unixMilli int64) time.Time {
	if unixMilli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMilli).UTC()
}
