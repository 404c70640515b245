package lab

import (
	"context"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

// retainedLog is a topic that keeps its events until the visitor expires them.
type retainedLog struct {
	ns    *broker.Namespace
	topic string
	// entries is in order of publishing. It lets the page draw the events that are gone too.
	entries []logEntry
}

type logEntry struct {
	label Label
	id    event.ID
}

func newRetainedLog(ctx context.Context, ns *broker.Namespace, topic string, partitions int) (*retainedLog, error) {
	_, err := ns.Topics.Put(ctx, topic, func(t *catalog.Topic, _ bool) error {
		t.Partitions, t.Retention.Age = partitions, catalog.Forever
		return nil
	})
	return &retainedLog{ns: ns, topic: topic}, err
}

func (l *retainedLog) append(ctx context.Context, partition int32, label Label) (event.ID, error) {
	placed, err := l.ns.Publish(ctx, broker.Publication{Topic: l.topic, Partition: partition, HasPartition: true, Events: newEvent(label)})
	if err != nil {
		return event.ID{}, err
	}
	l.entries = append(l.entries, logEntry{label, placed[0].ID})
	return placed[0].ID, nil
}

func (l *retainedLog) expire(ctx context.Context, count int) (expired []Label, err error) {
	bounds, err := l.ns.Logs.Partitions(l.topic)
	if err != nil {
		return nil, err
	}
	retained := slices.DeleteFunc(slices.Clone(l.entries), func(e logEntry) bool { return e.id.Offset < bounds[e.id.Partition].Start })
	for _, e := range retained[:min(count, len(retained))] {
		if _, err := l.ns.Logs.Truncate(ctx, l.topic, e.id.Partition, e.id.Offset+1); err != nil {
			return nil, err
		}
		expired = append(expired, e.label)
	}
	return expired, nil
}

func (l *retainedLog) describe(view *LaneView) error {
	bounds, err := l.ns.Logs.Partitions(l.topic)
	if err != nil {
		return err
	}
	view.Partitions = make([]Partition, len(bounds))
	for _, b := range bounds {
		view.Copies += int(b.End)
		view.Stored += int(b.End - b.Start)
	}
	for _, e := range l.entries {
		cell := Message{Label: e.label, State: Kept}
		if e.id.Offset < bounds[e.id.Partition].Start {
			cell.State = Expired
		}
		p := &view.Partitions[e.id.Partition]
		p.Cells = append(p.Cells, cell)
	}
	return nil
}
