package log

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Activity is what producers have done to one log.
type Activity struct {
	// Topic is empty for the events that are sent straight to Subscription.
	Topic, Subscription string
	Transient           bool
	// Published counts since the namespace was loaded. Its bytes are as the log holds them, so a Kafka
	// batch counts as it was compressed. Duplicates that were suppressed are left out.
	Published topic.Traffic
	// PerSecond averages the last minute.
	PerSecond topic.Rates
	// LastPublishedAt is zero if there has been nothing since the load.
	LastPublishedAt time.Time
	// StoredBytes is the retained log, and an estimate of what unsettled records keep beyond it.
	StoredBytes int64
}

// count needs the lock held. A topic that nobody publishes to has no meter.
func (t *Topic) count(now int64, traffic topic.Traffic) {
	if t.meter == nil {
		t.meter = new(topic.Meter)
	}
	t.meter.Add(now, traffic)
}

func (p *Partition) countAppended(events int, kafka event.KafkaBatch, bytes int) {
	if kafka == nil || !kafka.Control() {
		p.Topic.count(p.log.commits.Now, topic.Traffic{Events: int64(events), Bytes: int64(bytes)})
	}
}

// CountUnrouted notes events that were logged, and that nothing was bound to take.
func (l *Log) CountUnrouted(t *Topic, events int) {
	if events > 0 {
		t.count(l.commits.Now, topic.Traffic{Unrouted: int64(events)})
	}
}

func (l *Log) activity(t *Topic) Activity {
	a, createdAt := Activity{Topic: t.Name, Transient: t.Transient}, t.CreatedAt
	if s := t.InboxOf; s != nil {
		a, createdAt = Activity{Subscription: s.Name, Transient: s.Transient}, s.CreatedAt
	}
	if m := t.meter; m != nil {
		a.Published, a.LastPublishedAt = m.Total, time.UnixMilli(m.LatestAt)
		a.PerSecond = m.Rates(l.commits.Now, max(l.loadedAt, createdAt.UnixMilli()))
	}
	for _, p := range t.partitions {
		a.StoredBytes += p.Bounds().Bytes + p.books.HeldBytes()
	}
	return a
}

// Activity describes one topic.
func (ls Logs) Activity(name string) (a Activity, _ error) {
	l := ls.Current()
	return commit.View(l.commits, func() (Activity, error) {
		entry, err := l.catalog.Topic(name)
		if err != nil {
			return a, err
		}
		return l.activity(l.Topic(entry)), nil
	})
}

// partitionsPerHold is about how many AllActivity measures before it lets go of the lock.
const partitionsPerHold = 128

// AllActivity describes every topic, in order of name, and after them each subscription that has been sent events directly.
func (ls Logs) AllActivity() (all []Activity, _ error) {
	l := ls.Current()
	topics, err := commit.View(l.commits, func() ([]*Topic, error) {
		return slices.AppendSeq(make([]*Topic, 0, len(l.topics)), maps.Values(l.topics)), nil
	})
	for len(topics) > 0 && err == nil {
		err = l.commits.Locked(func() error {
			for measured := 0; len(topics) > 0 && measured < partitionsPerHold; topics = topics[1:] {
				t := topics[0]
				if measured += len(t.partitions); t.Deleted {
					continue
				}
				if a := l.activity(t); t.InboxOf == nil || t.meter != nil || a.StoredBytes > 0 {
					all = append(all, a)
				}
			}
			return nil
		})
	}
	slices.SortFunc(all, func(a, b Activity) int {
		return cmp.Or(cmp.Compare(a.Subscription, b.Subscription), cmp.Compare(a.Topic, b.Topic))
	})
	return all, err
}

// Totals adds up the Activity of every log. Those that are hidden count, and so do deleted ones
// whose events are still needed. It takes the lock.
func (l *Log) Totals() (storedBytes int64, bytesPerSecond float64, _ error) {
	err := l.eachIn(maps.Values(l.topics), func(t *Topic) {
		a := l.activity(t)
		storedBytes, bytesPerSecond = storedBytes+a.StoredBytes, bytesPerSecond+a.PerSecond.Bytes
	})
	return storedBytes, bytesPerSecond, err
}
