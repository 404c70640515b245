package kafkaapps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	customers = 12
	// Orders go round these windows, so that every count is built across every kill.
	windows = 3
	// formerRegion is where every customer is at first. No order may be counted there.
	formerRegion = "former"

	regionsChangelog = "shop-regions-changelog"
	countsChangelog  = "shop-counts-changelog"
)

// regions ends with what the application calls the region of a customer who has been deleted.
var regions = []string{"north", "south", "west", "nowhere"}

func TestStreamsCountsExactlyThroughKillsAndRebuildsItsState(t *testing.T) {
	b := startBroker(t, "customers", "orders", "counts")
	var pushed *endpoint
	if b.waybill != nil {
		pushed = b.subscribe("counts")
	}
	app := &streamsApp{jvm: newJVM(t), broker: b, stateDir: t.TempDir()}
	app.compile("testdata/OrderCounts.java")
	shop := openShop(b)
	app.run()

	for range 3 {
		app.freezeInATransaction()
		app.Kill()
		app.run()

		// The application carries on with the transaction that it had open.
		app.freezeInATransaction()
		b.killAndRestart()
		app.Signal(syscall.SIGCONT)
		app.awaitProgress()
	}

	// The application's transactional id is in its state directory. So its successor does not fence it,
	// and must wait for the broker to time its transaction out.
	app.await("the changelogs to be compacted", app.changelogsAreCompacted)
	app.freezeInATransaction()
	app.Kill()
	b.killAndRestart()
	check(t, os.RemoveAll(app.stateDir))
	app.run()

	want, closing := shop.close()
	var committed histories
	app.await("the closing orders to be counted", func() (err error) {
		if committed, err = b.read("counts", kgo.ReadCommitted()); err != nil {
			return err
		}
		for key := range closing {
			if len(committed[key]) < len(closing[key]) {
				return committed.differenceFrom(want)
			}
		}
		return nil
	})
	check(t, committed.differenceFrom(want))

	written, err := b.read("counts", kgo.ReadUncommitted())
	check(t, err)
	aborted := written.count() - committed.count()
	t.Logf("%d results were committed and %d aborted", committed.count(), aborted)
	if aborted <= 0 {
		t.Error("no result was aborted, so the kills proved nothing")
	}

	if pushed != nil {
		var received histories
		app.await("the counts to be pushed", func() (err error) {
			received, err = pushed.atLeast(want.count())
			return err
		})
		check(t, received.differenceFrom(want))
	}
}

// streamsApp is testdata/OrderCounts.java.
type streamsApp struct {
	*jvm
	broker   *broker
	stateDir string
}

func (a *streamsApp) run() {
	a.t.Helper()
	a.start("OrderCounts", a.broker.address, a.stateDir)
	a.awaitProgress()
}

// awaitProgress waits for a result that is written and committed from now on.
func (a *streamsApp) awaitProgress() {
	a.t.Helper()
	var before map[int32]int64
	a.await("new counts", func() error {
		if before == nil {
			ends, err := byPartition(a.broker.admin.ListEndOffsets(a.t.Context(), "counts"))
			if err != nil {
				return err
			}
			before = ends
		}
		stable, err := a.broker.stableOffsets("counts")
		for partition, end := range before {
			// The marker of an earlier transaction takes an offset too.
			if stable[partition] > end+customers {
				return err
			}
		}
		return errors.Join(err, fmt.Errorf("the stable offsets are %v, and the ends were %v", stable, before))
	})
}

// freezeInATransaction stops the application at a moment when it has written results and not committed them.
func (a *streamsApp) freezeInATransaction() {
	a.t.Helper()
	a.await("an open transaction", func() error {
		a.Signal(syscall.SIGSTOP)
		err := a.broker.hasOpenTransaction("counts")
		if err != nil {
			a.Signal(syscall.SIGCONT)
		}
		return err
	})
}

func (a *streamsApp) changelogsAreCompacted() error {
	table, tableErr := a.broker.read(regionsChangelog, kgo.ReadCommitted())
	results, resultsErr := a.broker.read("counts", kgo.ReadCommitted())
	counts, err := a.broker.read(countsChangelog, kgo.ReadCommitted())
	if err := errors.Join(tableErr, resultsErr, err); err != nil {
		return err
	}
	for customer, values := range table {
		if slices.Contains(values, formerRegion) {
			return fmt.Errorf("%s still has the former region of %s", regionsChangelog, customer)
		}
	}
	// Each result was one write to the changelog.
	if counts.count() > results.count()/2 {
		return fmt.Errorf("%s still has %d of %d records", countsChangelog, counts.count(), results.count())
	}
	return nil
}

// shop writes the application's input, and works out what its output must be.
type shop struct {
	t        *testing.T
	producer *kgo.Client
	opened   time.Time
	// stop ends the flow of orders, after which want may be read.
	stop func()
	want histories
}

// openShop writes the customers, and then a steady flow of orders.
func openShop(b *broker) *shop {
	const interval, maxRounds = 250 * time.Millisecond, 10_000
	s := &shop{t: b.t, producer: b.client(), opened: time.Now().Add(-10 * time.Minute).Truncate(time.Minute), want: histories{}}
	b.t.Cleanup(s.producer.Close)
	for customer := range customers {
		s.place(customer, formerRegion)
		s.place(customer, regionOf(customer))
	}
	s.flush()

	ctx, cancel := context.WithCancel(b.t.Context())
	var flow sync.WaitGroup
	flow.Go(func() {
		ticks := time.Tick(interval)
		for round := 0; round < maxRounds && ctx.Err() == nil; round++ {
			s.orderForEachCustomer(round%windows, s.want)
			// Kafka compacts only the segments that later writes have closed. These writes change nothing, and
			// leave the other customers to be rebuilt from the compacted part of the changelog.
			s.place(round%(customers/2), regionOf(round%(customers/2)))
			<-ticks
		}
	})
	s.stop = func() { cancel(); flow.Wait() }
	b.t.Cleanup(s.stop)
	return s
}

// close ends with one order for each customer in a window of its own. Those follow all others through
// every partition, so nothing is left to count once they are.
func (s *shop) close() (all, closing histories) {
	s.stop()
	closing = histories{}
	s.orderForEachCustomer(windows, closing)
	s.flush()
	maps.Copy(s.want, closing)
	return s.want, closing
}

func regionOf(customer int) string { return regions[customer%len(regions)] }

// place is dated before every order, so that the join meets it first.
func (s *shop) place(customer int, region string) {
	value := []byte(region)
	if region == "nowhere" {
		value = nil
	}
	s.produce("customers", customer, value, s.opened.Add(-time.Minute))
}

func (s *shop) orderForEachCustomer(window int, counts histories) {
	at := s.opened.Add(time.Duration(window) * time.Minute)
	for customer := range customers {
		s.produce("orders", customer, []byte("order"), at)
		key := fmt.Sprintf("%s@%d", regionOf(customer), at.UnixMilli())
		counts[key] = append(counts[key], strconv.Itoa(len(counts[key])+1))
	}
}

func (s *shop) produce(topic string, customer int, value []byte, at time.Time) {
	ctx := s.t.Context()
	record := &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, "customer-%d", customer), Value: value, Timestamp: at}
	s.producer.Produce(ctx, record, func(_ *kgo.Record, err error) {
		if err != nil && ctx.Err() == nil {
			s.t.Errorf("produce to %s: %v", topic, err)
		}
	})
}

func (s *shop) flush() {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	check(s.t, s.producer.Flush(ctx))
}
