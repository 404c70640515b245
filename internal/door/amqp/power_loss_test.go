package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
	"waybill/internal/store"
)

// fusedDisk loses power once so many more commits are durable, before the last is answered. It then stays off.
type fusedDisk struct {
	*brokertest.CrashableDisk
	commitsLeft atomic.Int64
	blown       atomic.Bool
}

type fusedStore struct {
	store.Store
	disk *fusedDisk
}

var errNoPower = errors.New("the power is off")

func (d *fusedDisk) open(ctx context.Context) (store.Store, error) {
	if d.blown.Load() {
		return nil, errNoPower
	}
	s, err := d.Open(ctx)
	return fusedStore{s, d}, err
}

func (s fusedStore) Commit(ctx context.Context, batch *store.Batch) error {
	err := s.Store.Commit(ctx, batch)
	if s.disk.commitsLeft.Add(-1) == 0 {
		s.disk.blown.Store(true)
		s.disk.PowerLoss()
		return errNoPower
	}
	return err
}

func startDoorOn(t *testing.T, open store.Opener) *door {
	registry := broker.NewRegistry(func(string) store.Opener { return open }, broker.Options{}, nil)
	t.Cleanup(func() { _ = registry.Close() })
	return startDoor(t, Config{Directory: registry}, broker.Options{})
}

// move acks a message of "left", rejects one of "right", and publishes to "results" and "audit", in one transaction.
func move(worker *amqp091.Channel) error {
	left, _, leftErr := worker.Get("left", false)
	right, _, rightErr := worker.Get("right", false)
	if err := errors.Join(leftErr, rightErr); err != nil {
		return err
	}
	result := amqp091.Publishing{Body: left.Body}
	return errors.Join(left.Ack(false), worker.Publish("", "results", false, false, result),
		right.Reject(false), worker.Publish("", "audit", false, false, result), worker.TxCommit())
}

// The power fails after each of the store's commits in turn. So if any part of a transaction had a
// commit of its own, one of the cases would keep it without the rest.
func TestPowerLossNeverTearsATransaction(t *testing.T) {
	t.Parallel()
	const jobs = 10
	for commits := range int64(8) {
		t.Run(fmt.Sprint("after commit ", commits+1), func(t *testing.T) {
			disk := &fusedDisk{CrashableDisk: brokertest.NewCrashableDisk(t)}
			d := startDoorOn(t, disk.open)
			setup, worker := d.channel(), must(d.dial().Channel())
			d.check(errors.Join(setup.declare("left", nil), setup.declare("right", nil), setup.declare("results", nil), setup.declare("audit", nil), worker.Tx()))
			for i := range jobs {
				setup.send("", "left", fmt.Sprint(i), nil)
				setup.send("", "right", fmt.Sprint(i), nil)
			}
			disk.commitsLeft.Store(commits + 1)
			confirmed := int64(0)
			for confirmed < jobs && move(worker) == nil {
				confirmed++
			}
			if !disk.blown.Load() {
				t.Fatal("the power never failed")
			}

			d.ns = must(broker.Open(t.Context(), broker.DefaultNamespace, disk.Open, broker.Options{}))
			defer d.ns.Close()
			moved := d.stats("results").Pending
			if got := [...]int64{jobs - d.stats("left").Pending, jobs - d.stats("right").Pending, d.stats("audit").Pending}; got != [...]int64{moved, moved, moved} {
				t.Errorf("%d results are stored, beside %v acks, rejects and audits", moved, got)
			}
			if moved != confirmed && moved != confirmed+1 {
				t.Errorf("%d transactions are stored, and %d were confirmed", moved, confirmed)
			}
		})
	}
}

func TestAStaleAckDoesNotFailATransaction(t *testing.T) {
	t.Parallel()
	for name, outdate := range map[string]func(*door) error{
		"discarded": func(d *door) error {
			return errorOf(d.ns.Records.Discard(d.Context(), "stale", delivery.Filter{}, false))
		},
		"deleted": func(d *door) error { return errorOf(d.channel().QueueDelete("stale", false, false, false)) },
	} {
		t.Run(name, func(t *testing.T) {
			d := startPlainDoor(t)
			setup, worker := d.channel(), testChannel{must(d.dial().Channel()), d}
			d.check(errors.Join(setup.declare("stale", nil), setup.declare("jobs", nil), setup.declare("results", nil), worker.Tx()))
			setup.send("", "stale", "old", nil)
			setup.send("", "jobs", "job", nil)
			d.check(errors.Join(worker.want("stale", "old").Ack(false), worker.want("jobs", "job").Ack(false),
				worker.Publish("", "results", false, false, amqp091.Publishing{Body: []byte("result")}), worker.sync()))
			if d.check(outdate(d)); name == "discarded" && d.stats("stale").InFlight != 0 {
				t.Fatal("the delivery is still in flight")
			}
			d.check(worker.TxCommit())
			setup.want("results", "result")
			if delivered := d.stats("jobs").Delivered; delivered != 1 {
				t.Errorf("%d jobs were acked", delivered)
			}
		})
	}
}
