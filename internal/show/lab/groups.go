package lab

import (
	"context"
	"slices"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

const (
	logTopic      = "log"
	logPartitions = 2
)

// partitionOf puts B in partition 1. The third customer shares partition 0 with A.
func partitionOf(label Label) int32 {
	if label.Customer() == "B" {
		return 1
	}
	return 0
}

// groupTransport is a partitioned log that each service reads as a consumer group. The engine keeps
// the offsets; dividing the partitions and committing are done here, as a Kafka client does them.
type groupTransport struct {
	*retainedLog
	// tooLate counts, for each service, the events that had expired before it joined.
	tooLate map[string]int
}

func newGroupTransport(ctx context.Context, ns *broker.Namespace) (*groupTransport, error) {
	log, err := newRetainedLog(ctx, ns, logTopic, logPartitions)
	return &groupTransport{retainedLog: log, tooLate: map[string]int{}}, err
}

func (g *groupTransport) commit(ctx context.Context, service string, partition int32, offset int64) error {
	at := groups.TopicPartition{Topic: logTopic, Partition: partition}
	return g.ns.Groups.CommitOffsets(ctx, service, groups.Position{TopicPartition: at, Offset: offset})
}

func (g *groupTransport) join(ctx context.Context, service string) error {
	bounds, err := g.ns.Logs.Partitions(logTopic)
	if err != nil {
		return err
	}
	for partition, b := range bounds {
		g.tooLate[service] += int(b.Start)
		if err := g.commit(ctx, service, int32(partition), b.Start); err != nil {
			return err
		}
	}
	return nil
}

func (g *groupTransport) publish(ctx context.Context, label Label) error {
	_, err := g.append(ctx, partitionOf(label), label)
	return err
}

// assigned deals the partitions out to the workers that are up. Each has exactly one reader.
func (c *pool) assigned(w *worker) (partitions []int32) {
	up := lists.Filter(c.workers, func(w *worker) bool { return !w.down })
	for partition := range int32(logPartitions) {
		if len(up) > 0 && up[int(partition)%len(up)] == w {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

func (g *groupTransport) take(ctx context.Context, c *pool, w *worker) (*parcel, error) {
	group, err := g.ns.Groups.Get(ctx, c.service)
	if err != nil {
		return nil, err
	}
	mine := c.assigned(w)
	for turn := range int32(logPartitions) {
		partition := (w.lastRead + turn) % logPartitions
		// After a rebalance the partition's former reader first finishes what it holds.
		busy := slices.ContainsFunc(c.workers, func(other *worker) bool { return other.holds != nil && other.holds.id.Partition == partition })
		if busy || !slices.Contains(mine, partition) {
			continue
		}
		unread, err := g.read(ctx, group.Offsets[partition], 1)
		if err != nil {
			return nil, err
		}
		if len(unread) > 0 {
			w.lastRead = partition + 1
			return &unread[0], nil
		}
	}
	return nil, nil
}

// read goes on from a committed offset or, if retention has overtaken that, from the oldest event left.
func (g *groupTransport) read(ctx context.Context, from groups.Offset, limit int) ([]parcel, error) {
	page, err := g.ns.Logs.Events(ctx, logTopic, log.Query{Partition: from.Partition, HasPartition: true, Offset: from.Offset, Limit: limit})
	return lists.Map(page.Events, func(e *event.Event) parcel { return parcel{label: Label(e.Body), id: e.ID} }), err
}

// finish can only commit or not: an offset has no way to say that one event failed.
func (g *groupTransport) finish(ctx context.Context, service string, p *parcel, failure ledger.Class) error {
	if failure != ledger.NoClass {
		return nil
	}
	return g.commit(ctx, service, p.id.Partition, p.id.Offset+1)
}

func (g *groupTransport) replay(ctx context.Context, service string) (int64, error) {
	if _, err := g.ns.Groups.Reset(ctx, service, groups.Reset{Topic: logTopic}); err != nil {
		return 0, err
	}
	group, err := g.ns.Groups.Get(ctx, service)
	return group.Total().Lag, err
}

// redrive has nothing to do, since a group has no dead letters.
func (g *groupTransport) redrive(context.Context, Label) error { return nil }

func (g *groupTransport) owed(ctx context.Context, service string) (owed []Label, err error) {
	group, err := g.ns.Groups.Get(ctx, service)
	for _, from := range group.Offsets {
		unread, err := g.read(ctx, from, MaxEvents)
		if err != nil {
			return nil, err
		}
		for _, p := range unread {
			owed = append(owed, p.label)
		}
	}
	return owed, err
}

func (g *groupTransport) describe(ctx context.Context, view *LaneView, _ int) error {
	for i := range view.Services {
		service := &view.Services[i]
		group, err := g.ns.Groups.Get(ctx, service.Name)
		if err != nil {
			return err
		}
		service.Offsets = lists.Map(group.Offsets, func(o groups.Offset) Offset { return Offset{Offset: int(o.Offset), Lag: int(o.Lag)} })
		service.Backlog, service.Missed = int(group.Total().Lag), int(group.Total().Missed)+g.tooLate[service.Name]
	}
	return g.retainedLog.describe(view)
}
