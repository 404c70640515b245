package commit

import "time"

// clock is the wall clock, kept from running backwards. When the wall clock is set back, standing
// still until it returns would freeze every lease and retry, so this one runs a tenth slow instead.
type clock struct {
	wall func() time.Time
	// read is its last answer, and last is this clock's, in Unix nanoseconds.
	read time.Time
	last int64
}

// now is in Unix milliseconds.
func (c *clock) now() int64 {
	wall := c.wall()
	if c.read.IsZero() {
		c.read = wall
	}
	// Sub goes by the monotonic clock. A step that puts the wall clock right again must not count as time that has passed.
	passed := max(wall.Sub(c.read), 0)
	c.read, c.last = wall, max(c.last+int64(passed)/10*9, wall.UnixNano())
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
