package broker_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// fanOut is how many subscriptions startFannedOut makes.
const fanOut = 8

func startFannedOut(t *testing.T) *fixture {
	f := start(t, broker.Options{})
	for i := range fanOut {
		f.subscribe(fmt.Sprint("s", i), nil)
	}
	return f
}

func (f *fixture) begin(events int) *commit.Commit {
	_, stored, err := f.ns.Begin(f.Context(), broker.Step{Publications: []broker.Publication{{Topic: "t", Events: numbered(0, events, 0)}}})
	if err != nil {
		f.Error(err)
		return &commit.Commit{}
	}
	return stored
}

// stall keeps the next commit from ending until the result is called, so the one after it stays open.
func (f *fixture) stall(disk *watchedDisk) (resume func()) {
	stalled, resumed := make(chan struct{}), make(chan struct{})
	disk.watch(func(*store.Batch) error {
		disk.watch(anyCommit)
		close(stalled)
		<-resumed
		return nil
	})
	f.begin(1)
	<-stalled
	return func() { close(resumed) }
}

func TestOrdinaryStepsDoNotPileUpAndASmallOnePassesThem(t *testing.T) {
	const events, waiting = 3000, 8
	f := startFannedOut(t)
	resume := f.stall(f.watched())
	full := f.begin(events)
	numbers := make(chan uint64, waiting)
	for range waiting {
		go func() { numbers <- f.begin(events).Number }()
	}
	equal(f, "the commit of a small step", f.begin(1).Number, full.Number)
	resume()
	steps := map[uint64]int{full.Number: 1}
	for range waiting {
		number := <-numbers
		if steps[number]++; steps[number] > 1 {
			t.Errorf("commit %d took %d steps of %d records", number, steps[number], events*fanOut)
		}
	}
}

func TestOversizedStepsRunAloneAndLetOthersBetween(t *testing.T) {
	// The steps have few enough events to be ordinary, and turn out oversized once they are routed.
	const events, publishers = 5000, 4
	f := startFannedOut(t)
	var mu sync.Mutex
	var large, small sync.WaitGroup
	var over atomic.Bool
	oversized, others, smallSteps := map[uint64]bool{}, map[uint64]bool{}, 0
	small.Go(func() {
		for ; !over.Load(); smallSteps++ {
			stored := f.begin(1)
			others[stored.Number] = true
			<-stored.Done()
		}
	})
	for range publishers {
		large.Go(func() {
			number := f.begin(events).Number
			mu.Lock()
			defer mu.Unlock()
			oversized[number] = true
		})
	}
	large.Wait()
	over.Store(true)
	small.Wait()
	equal(f, "commits with an oversized step", len(oversized), publishers)
	for number := range oversized {
		if others[number] || oversized[number+1] {
			t.Errorf("commit %d was shared, or followed at once by another like it", number)
		}
	}
	f.advance(0)
	f.crash()
	equal(f, "pending", f.stats("s0").Pending, int64(publishers*events+smallSteps))
}

func TestALargeSettlementAndALargeDeletionAreDoneInSlices(t *testing.T) {
	const events = 10_000
	f := start(t, broker.Options{})
	f.subscribe("acked", nil)
	f.subscribe("deleted", nil)
	f.send(numbered(0, events, 0)...)
	var leased []delivery.Delivery
	for len(leased) < events {
		leased = append(leased, f.receive("acked", 1000)...)
	}
	f.settle("acked", ledger.Outcome{Action: ledger.Ack}, ledger.Accepted, leased...)
	_, err := f.ns.Subscriptions.Delete(t.Context(), "deleted", delivery.DeleteGuard{})
	f.ok(err)
	f.advance(0)
	f.offline(func(s store.Store) {
		report, err := broker.Check(t.Context(), s)
		f.ok(err)
		equal(f, "records left", [2]int64{report.Records, report.Pending}, [2]int64{events, 0})
	})
}
