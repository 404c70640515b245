// Package quota names what a namespace can be limited in, and has the arithmetic of a rate.
package quota

import "time"

// Kind is one quota. The values are stored, and are the names in the API.
type Kind string

// The quotas.
const (
	PublishRate   Kind = "publish_bytes_per_second"
	StoredBytes   Kind = "stored_bytes"
	Connections   Kind = "connections"
	Topics        Kind = "topics"
	Subscriptions Kind = "subscriptions"
)

// Kinds lists them in the order in which they are shown.
var Kinds = []Kind{PublishRate, StoredBytes, Connections, Topics, Subscriptions}

// Amounts holds a number for each quota. As limits, one that is missing or zero is no limit.
type Amounts map[Kind]int64

// Bucket holds up to a second of a rate. Whoever finds it free of debt may take any amount, and
// those who follow wait until that is paid. So no publish is too large ever to pass, and one
// can be refused before its size is known.
type Bucket struct {
	rate, level float64
	filledAt    time.Time
}

// NewBucket returns a full one. The rate must be positive.
func NewBucket(perSecond int64, now time.Time) Bucket {
	return Bucket{rate: float64(perSecond), level: float64(perSecond), filledAt: now}
}

// Level is negative while the bucket is in debt.
func (b *Bucket) Level(now time.Time) float64 {
	// A clock that is set back earns nothing and costs nothing.
	b.level, b.filledAt = min(b.level+b.rate*max(now.Sub(b.filledAt).Seconds(), 0), b.rate), now
	return b.level
}

// Take spends an amount, or gives one back if it is negative.
func (b *Bucket) Take(now time.Time, amount int64) { b.level = b.Level(now) - float64(amount) }

// Wait is how long the debt takes to pay, up to an hour.
func (b *Bucket) Wait(now time.Time) time.Duration {
	seconds := min(max(-b.Level(now)/b.rate, 0), time.Hour.Seconds())
	return time.Duration(seconds * float64(time.Second))
}
