package workload

import (
	"context"
	"fmt"
)

const (
	// PricesTopic is compacted. Its subscription must still get every change.
	PricesTopic = "prices"
	pricesQueue = "price-watch"
)

func (l *Load) startCompaction() {
	// A tombstone outlasts any reading of the log, but not the larger jumps of the clock.
	l.declareTopic(PricesTopic, object{"compact": true, "max_compaction_lag": "20ms", "tombstone_retention": "30m"})
	l.declareQueue(pricesQueue, PricesTopic, nil)
	for door, send := range map[string]sender{"prices": l.sendHTTP, "kafka-prices": l.kafkaSender()} {
		l.produce(door, send, func(n int) parcel {
			// Some keys are deleted and come back, and the others end for good in a tombstone.
			p := parcel{topic: PricesTopic, key: fmt.Sprint(door, "-brief", n/10), tombstone: n%10 == 9, readers: []string{pricesQueue}}
			if n%2 == 0 {
				p.key, p.tombstone = fmt.Sprint(door, n%7), n%10 == 4
			}
			return p.numbered(n)
		})
	}
	l.consumers.Go(func() { l.workHTTP(pricesQueue) })
	l.logs, l.books = append(l.logs, PricesTopic), append(l.books, pricesQueue)
	l.closings = append(l.closings, func(ctx context.Context) {
		stats := l.topic(ctx, PricesTopic).Stats
		removed := -stats.Events
		for _, p := range stats.Partitions {
			removed += p.End
		}
		l.Counts.Reached(int(removed), "events removed by compaction")
	})
}
