package rabbit

import (
	"context"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/protocol/amqp/wire"
)

// A stream is a topic of one partition that logs whatever its bindings draw. Its name has a prefix
// that no exchange may have, since an exchange and a queue may share a name.
const (
	streamPrefix    = reservedPrefix + "stream."
	argStreamOffset = "x-stream-offset"
)

// StreamTopic names the topic of a stream.
func StreamTopic(queue string) string { return streamPrefix + queue }

func (v Vhost) putStream(ctx context.Context, wanted queueSettings, rules *rules, r Resource) (notes map[string]string, _ error) {
	stored, err := v.ns().Topics.PutSettings(ctx, StreamTopic(wanted.Name), func(log *catalog.Topic, exists bool) error {
		if exists {
			v.adoptTimeout(&log.Notes, &wanted)
			return v.requireSameQueue(&wanted.Subscription, &catalog.Subscription{Notes: log.Notes}, r)
		}
		log.Collect, log.Retention, log.Notes = true, wanted.retention, wanted.Notes
		rules.shapeStream(log)
		return v.require(auth.Admin, r)
	})
	return stored.Notes, err
}

// StreamBounds gives the part of a stream that consumers may read, which is what is committed.
func (v Vhost) StreamBounds(name string) (log.Bounds, error) {
	partitions, err := v.ns().Logs.Partitions(StreamTopic(name))
	if err != nil {
		return log.Bounds{}, err
	}
	bounds := partitions[0]
	bounds.End = bounds.Stable
	return bounds, nil
}

func (v Vhost) deleteStream(ctx context.Context, q *Queue, guard delivery.DeleteGuard) (int64, error) {
	if guard != (delivery.DeleteGuard{}) {
		return 0, NotImplemented.Because("cannot delete %v: if-unused and if-empty are not supported by stream queues", v.QueueNamed(q.Name))
	}
	depth, err := v.Depth(q)
	if err != nil {
		return 0, err
	}
	return depth.Ready, v.Operator.DeleteTopic(ctx, StreamTopic(q.Name), false, nil)
}

// StreamStart gives the offset that a consumer's arguments ask for.
func (v Vhost) StreamStart(ctx context.Context, name string, given wire.Table) (int64, error) {
	logs, topic := v.ns().Logs, StreamTopic(name)
	bounds, err := v.StreamBounds(name)
	start, set := given.Get(argStreamOffset)
	if err != nil || !set {
		return bounds.End, err
	}
	if n, isOffset := start.Int(); isOffset {
		return max(n, bounds.Start), nil
	}
	if start.Tag == wire.TagTimestamp {
		return logs.OffsetAt(ctx, topic, 0, start.Time())
	}
	switch string(start.Data) {
	case "first":
		return bounds.Start, nil
	case "next":
		return bounds.End, nil
	case "last":
		return logs.OffsetOfLast(ctx, topic, 0, 1)
	}
	age, err := interval(start)
	if err != nil {
		return 0, PreconditionFailed.Because("invalid arg '%s' for %v: use first, last, next, an offset, a timestamp or an interval", argStreamOffset, v.QueueNamed(name))
	}
	return logs.OffsetAt(ctx, topic, 0, v.ns().Now().Add(-age))
}
