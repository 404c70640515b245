package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
)

// Part is a feature that a load may exercise beside the four doors.
type Part string

// The parts. Each has a file, and topics of its own.
const (
	Transactions Part = "transactions"
	Groups       Part = "groups"
	ShareGroups  Part = "share-groups"
	Bridges      Part = "bridges"
	Backlog      Part = "backlog"
	Bulk         Part = "bulk"
	Compaction   Part = "compaction"
	Erasure      Part = "erasure"
)

// Parts lists them all.
var Parts = []Part{Transactions, Groups, ShareGroups, Bridges, Backlog, Bulk, Compaction, Erasure}

// DrawParts gives each part to one seed in four, and all of them to the first.
func DrawParts(seed uint64) []Part {
	random := rand.New(rand.NewPCG(seed, 1<<33))
	return slices.DeleteFunc(slices.Clone(Parts), func(Part) bool { return seed != 1 && random.IntN(4) > 0 })
}

// Has reports whether the load has a part.
func (c Config) Has(part Part) bool { return slices.Contains(c.Parts, part) }

// StartParts declares what the parts need and starts their clients, unless that has been done. The server must stay up meanwhile.
func (l *Load) StartParts(parts ...Part) {
	starts := map[Part]func(){
		Transactions: l.startTransactions, Groups: l.startGroups, ShareGroups: l.startShareGroup, Bridges: l.startBridges,
		Backlog: l.startBacklog, Bulk: l.startBulk, Compaction: l.startCompaction, Erasure: l.startErasure,
	}
	for _, part := range parts {
		if !slices.Contains(l.started, part) {
			l.started = append(l.started, part)
			starts[part]()
		}
	}
}

// Provoke does one of the things that an operator does, so that a fault can land in it, and says which. The server may be down.
func (l *Load) Provoke(random *rand.Rand) string {
	switch n := random.IntN(4); {
	case n == 0 && l.Has(Erasure):
		l.Erase()
		return "an erasure"
	case n == 1 && l.Has(Groups):
		l.Rebalance()
		return "a rebalance"
	case random.IntN(2) == 0:
		l.Replay(l.consuming)
		return "a replay"
	}
	l.Redrive(l.consuming)
	return "a redrive"
}

func (l *Load) put(path string, settings object) {
	l.t.Helper()
	Eventually(l.t, func() error { return l.Admin.Do(l.consuming, http.MethodPut, path, settings, nil) })
}

// declareTopic makes one that keeps everything, unless the settings say otherwise.
func (l *Load) declareTopic(name string, settings object) {
	l.t.Helper()
	all := object{"partitions": 2, "retention": "forever", "dedup_window": longerThanAnyJump}
	maps.Copy(all, settings)
	l.put("/v1/topics/"+name, all)
}

// declareQueue makes a subscription that retries at once and keeps its records, unless the settings say otherwise.
func (l *Load) declareQueue(name, topic string, settings object) {
	l.t.Helper()
	all := object{"bindings": []object{{"topic": topic}}, "lease": "400ms", "retry": quickRetries, "record_retention": longerThanAnyJump}
	maps.Copy(all, settings)
	l.put("/v1/subscriptions/"+name, all)
}

// counter registers what AwaitConfirms waits for.
func (l *Load) counter(name string) *atomic.Int64 {
	l.confirmed[name] = &atomic.Int64{}
	return l.confirmed[name]
}

// countRemovals asks the server what retention and clean-up have taken from a topic and a subscription that keep nothing.
func (l *Load) countRemovals(ctx context.Context, topic, queue string) {
	for _, p := range l.topic(ctx, topic).Stats.Partitions {
		l.Counts.Reached(int(p.Start), "events removed by retention")
	}
	books := l.readBooks(queue)
	l.Counts.Reached(int(books.Delivered)-len(books.Records), "settled records cleaned up")
}

// wantAtLeast is for the checks on whether a part has drained.
func wantAtLeast(what string, got, want int64, errs ...error) error {
	if err := errors.Join(errs...); err != nil || got >= want {
		return err
	}
	return fmt.Errorf("%s: %d of %d", what, got, want)
}
