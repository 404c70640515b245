package kafka

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/broker/catalog"
)

const (
	cleanupPolicy     = "cleanup.policy"
	deleteRetentionMs = "delete.retention.ms"
	minCompactionLag  = "min.compaction.lag.ms"
	maxCompactionLag  = "max.compaction.lag.ms"
	dirtyRatio        = "min.cleanable.dirty.ratio"

	policyCompact, policyDelete = "compact", "delete"
)

// The engine always applies a topic's retention, and Kafka only under the policy "delete". So a
// topic without that policy has no retention, and its retention.ms and retention.bytes wait in its notes.

// policyOf gives the policy as it was set, unless another door has changed the topic since.
func policyOf(t *catalog.Topic) []string {
	bounded := t.Retention.Age != catalog.Forever || t.Retention.Bytes > 0
	note, set := t.Notes[configNote+cleanupPolicy]
	noted := splitList(note)
	switch {
	case set && slices.Contains(noted, policyCompact) == t.Compact && (!bounded || slices.Contains(noted, policyDelete)):
		return noted
	case !t.Compact:
		return []string{policyDelete}
	case bounded:
		return []string{policyCompact, policyDelete}
	}
	return []string{policyCompact}
}

func appliesRetention(t *catalog.Topic) bool { return slices.Contains(policyOf(t), policyDelete) }

// setPolicy needs notes that are the topic's own.
func setPolicy(t *catalog.Topic, value string) error {
	policy := splitList(value)
	for _, item := range policy {
		if item != policyCompact && item != policyDelete {
			return refuse(kerr.InvalidConfig, "%s cannot be %q: its items are compact and delete", cleanupPolicy, value)
		}
	}
	applied, applies := appliesRetention(t), slices.Contains(policy, policyDelete)
	values := map[string]string{}
	for _, name := range []string{retentionMs, retentionBytes} {
		value, set := configValue(t, name)
		if values[name] = value; set && !applies {
			t.Notes[configNote+name] = value
		}
	}
	t.Compact, t.Notes[configNote+cleanupPolicy] = slices.Contains(policy, policyCompact), strings.Join(policy, ",")
	if !applies {
		t.Retention.Age, t.Retention.Bytes = catalog.Forever, 0
	} else if !applied {
		for name, value := range values {
			number, _ := strconv.ParseInt(value, 10, 64) // It was checked when it was set.
			setRetention(t, name, number)
		}
	}
	return nil
}

func setRetention(t *catalog.Topic, name string, number int64) {
	switch {
	case name == retentionMs && number == noLimit:
		t.Retention.Age = catalog.Forever
	case name == retentionMs:
		t.Retention.Age = catalog.Milliseconds(number)
	case number < 0:
		t.Retention.Bytes = 0
	default:
		t.Retention.Bytes = max(number, 1) // To the engine, zero is no limit.
	}
}

// compactionSpan is the engine's setting for a config, or nil if the config is not one of these durations.
func compactionSpan(t *catalog.Topic, name string) **time.Duration {
	switch name {
	case deleteRetentionMs:
		return &t.Compaction.TombstoneRetention
	case minCompactionLag:
		return &t.Compaction.MinLag
	case maxCompactionLag:
		return &t.Compaction.MaxLag
	}
	return nil
}

func tunesCompaction(t *catalog.Topic, name string) bool {
	return name == dirtyRatio || compactionSpan(t, name) != nil
}

func compactionValue(t *catalog.Topic, name string) (value string, set bool) {
	switch span := compactionSpan(t, name); {
	case span == nil && t.Compaction.DirtyRatio != nil:
		value = strconv.FormatFloat(*t.Compaction.DirtyRatio, 'f', -1, 64)
		if !strings.Contains(value, ".") {
			value += ".0" // as Java writes it
		}
		return value, true
	case span == nil || *span == nil:
		return topicConfigs[name].standard, false
	case **span == catalog.Forever:
		return longestInt, true
	default:
		return strconv.FormatInt((*span).Milliseconds(), 10), true
	}
}

// tuneCompaction sets a config for which tunesCompaction holds, or with reset gives it its default.
func tuneCompaction(t *catalog.Topic, name, value string, reset bool) error {
	span := compactionSpan(t, name)
	switch {
	case reset && span == nil:
		t.Compaction.DirtyRatio = nil
	case reset:
		*span = nil
	case span == nil:
		ratio, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(ratio) || ratio < 0 || ratio > 1 {
			return refuse(kerr.InvalidConfig, "%s cannot be %q", name, value)
		}
		t.Compaction.DirtyRatio = &ratio
	default:
		number, err := strconv.ParseInt(value, 10, 64)
		if err != nil || number < 0 || number == 0 && name == maxCompactionLag {
			return refuse(kerr.InvalidConfig, "%s cannot be %q", name, value)
		}
		*span = new(catalog.Milliseconds(number))
	}
	return nil
}

// describeCompacting is empty unless a change lets compaction remove events that it would have kept.
func describeCompacting(was, now *catalog.Topic) string {
	if !now.Compact {
		return ""
	} else if !was.Compact {
		return cleanupPolicy + " to " + strings.Join(policyOf(now), ",")
	}
	var changes []string
	note := func(config string) {
		from, _ := compactionValue(was, config)
		to, _ := compactionValue(now, config)
		changes = append(changes, config+" from "+from+" to "+to)
	}
	before, after := was.Compaction.Rules(), now.Compaction.Rules()
	if after.TombstoneRetention < before.TombstoneRetention {
		note(deleteRetentionMs)
	}
	if after.Lag < before.Lag {
		note(minCompactionLag)
		note(maxCompactionLag)
	}
	return strings.Join(changes, ", ")
}
