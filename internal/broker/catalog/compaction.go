package catalog

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Defaults of Compaction.
const (
	DefaultTombstoneRetention = 24 * time.Hour
	DefaultDirtyRatio         = 0.5
)

const (
	// compactionGrace spares the newest events, so that a reader who keeps up sees every change.
	compactionGrace = 10 * time.Second
	// smallLogBytes is the size up to which a pass is too cheap to be put off for the default ratio.
	smallLogBytes = 1 << 20
)

// Compaction tunes a compacted topic. What is nil has its default, and each duration may be Forever.
type Compaction struct {
	// TombstoneRetention is how long a tombstone outlives the last older event of its key.
	TombstoneRetention *time.Duration `json:"tombstone_retention,omitempty"`
	// An event is left alone for MinLag. After MaxLag it starts a pass, whatever DirtyRatio says.
	MinLag *time.Duration `json:"min_lag,omitempty"`
	MaxLag *time.Duration `json:"max_lag,omitempty"`
	// DirtyRatio is the share of a partition that may wait for a pass.
	DirtyRatio *float64 `json:"dirty_ratio,omitempty"`
}

func millisOr(d *time.Duration, standard time.Duration) int64 {
	if d = cmp.Or(d, &standard); *d == Forever {
		return math.MaxInt64
	}
	return d.Milliseconds()
}

// Rules is the settings as a partition applies them.
func (c Compaction) Rules() topic.CompactionRules {
	rules := topic.CompactionRules{
		MaxLag: millisOr(c.MaxLag, Forever), TombstoneRetention: millisOr(c.TombstoneRetention, DefaultTombstoneRetention),
		DirtyRatio: DefaultDirtyRatio, SmallBytes: smallLogBytes,
	}
	rules.Lag = max(millisOr(c.MinLag, 0), min(rules.MaxLag, compactionGrace.Milliseconds()))
	if c.DirtyRatio != nil {
		rules.DirtyRatio, rules.SmallBytes = *c.DirtyRatio, 0
	}
	return rules
}

// LagsConflict reports whether the least lag is above the greatest.
func (c Compaction) LagsConflict() bool { return millisOr(c.MinLag, 0) > millisOr(c.MaxLag, Forever) }

func (c Compaction) validate() error {
	for _, d := range []*time.Duration{c.TombstoneRetention, c.MinLag, c.MaxLag} {
		if d != nil && *d < 0 && *d != Forever {
			return errs.Invalid("tombstone_retention and the compaction lags cannot be negative")
		}
	}
	switch {
	case millisOr(c.MaxLag, Forever) == 0:
		return errs.Invalid("max_compaction_lag must be at least 1ms")
	case c.LagsConflict():
		return errs.Invalid("min_compaction_lag is above max_compaction_lag")
	case c.DirtyRatio != nil && !isRatio(*c.DirtyRatio):
		return errs.Invalid("the dirty ratio must be from 0 to 1")
	}
	return nil
}

func isRatio(x float64) bool { return x >= 0 && x <= 1 }

// CheckKey gives ErrNoKey for an event that the topic could never compact. Only a Kafka producer,
// which chooses the partition, can use the empty key as one.
func (t *Topic) CheckKey(ev *event.Event) error {
	if t.Compact && (ev.Key == nil || len(ev.Key) == 0 && ev.Origin != event.Kafka) {
		return errs.NoKey(t.Name)
	}
	return nil
}

// Milliseconds is a duration that was given as so many. One that is too long for the type is Forever.
func Milliseconds(n int64) time.Duration {
	if n > math.MaxInt64/int64(time.Millisecond) {
		return Forever
	}
	return time.Duration(n) * time.Millisecond
}

// upgrade moves the tuning of compaction from where format 1 kept it, unchecked, among a door's notes.
func (t *storedTopic) upgrade() {
	take := func(config string) string {
		defer delete(t.Notes, "kafka."+config)
		return t.Notes["kafka."+config]
	}
	c := t.Compaction
	for config, setting := range map[string]**time.Duration{
		"delete.retention.ms": &c.TombstoneRetention, "min.compaction.lag.ms": &c.MinLag, "max.compaction.lag.ms": &c.MaxLag,
	} {
		if n, err := strconv.ParseInt(take(config), 10, 64); err == nil && n >= 0 {
			*setting = new(Milliseconds(n))
		}
	}
	if ratio, err := strconv.ParseFloat(take("min.cleanable.dirty.ratio"), 64); err == nil && isRatio(ratio) {
		c.DirtyRatio = &ratio
	}
	// Every later put would be refused for it.
	if c.validate() != nil {
		c.MaxLag = nil
	}
	t.Compaction = c
}
