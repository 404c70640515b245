package amqp

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/store"
)

// syncGate, once armed, stops the next commit and lets the test choose how it ends.
type syncGate struct {
	armed   atomic.Bool
	reached chan struct{}
	outcome chan error
}

type gatedStore struct {
	store.Store
	gate *syncGate
}

func (s gatedStore) Commit(ctx context.Context, batch *store.Batch) error {
	if s.gate.armed.Swap(false) {
		s.gate.reached <- struct{}{}
		select {
		case err := <-s.gate.outcome:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.Store.Commit(ctx, batch)
}

func startGatedDoor(t *testing.T) (*door, *syncGate) {
	t.Parallel()
	db, gate := brokertest.OpenDB(t, vfs.NewMem()), &syncGate{reached: make(chan struct{}, 1), outcome: make(chan error, 1)}
	registry := broker.NewRegistry(func(name string) store.Opener {
		return func(ctx context.Context) (store.Store, error) {
			s, err := db.Opener(name)(ctx)
			return gatedStore{s, gate}, err
		}
	}, broker.Options{}, nil)
	t.Cleanup(func() { _ = registry.Close() })
	return startDoor(t, Config{Directory: registry}, broker.Options{}), gate
}

func TestConfirmsAndDeliveriesWaitForTheSync(t *testing.T) {
	d, gate := startGatedDoor(t)
	ch := d.channel()
	d.check(ch.declare("q", nil))
	deliveries := must(ch.Consume("q", "", false, false, false, false, nil))
	publish := func(queue string) *amqp091.DeferredConfirmation {
		return must(ch.PublishWithDeferredConfirm("", queue, false, false, amqp091.Publishing{}))
	}
	gate.armed.Store(true)
	stored := publish("q")
	await(d, gate.reached)
	// This one needs no commit, and its confirm must not cover the first.
	unroutable := publish("nowhere")
	d.check(errors.Join(ch.sync(), ch.sync()))
	select {
	case <-stored.Done():
		t.Error("confirmed before the sync")
	case <-deliveries:
		t.Fatal("delivered before the sync")
	default:
	}
	gate.outcome <- nil
	if await(d, deliveries); !stored.Wait() || !unroutable.Wait() {
		t.Error("not confirmed after the sync")
	}
}

func TestAFailedCommitIsNeverAnsweredWell(t *testing.T) {
	t.Parallel()
	for name, answeredWell := range map[string]func(*amqp091.Channel) bool{
		"confirm": func(ch *amqp091.Channel) bool {
			return ch.Confirm(false) == nil && must(ch.PublishWithDeferredConfirm("", "q", false, false, amqp091.Publishing{})).Wait()
		},
		"transaction": func(ch *amqp091.Channel) bool {
			return errors.Join(ch.Tx(), ch.Publish("", "q", false, false, amqp091.Publishing{}), ch.TxCommit()) == nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, gate := startGatedDoor(t)
			conn := d.dial()
			d.check(d.channelOn(conn).declare("q", nil))
			ch, closes := must(conn.Channel()), conn.NotifyClose(make(chan *amqp091.Error, 1))
			gate.outcome <- errors.New("the disk failed")
			gate.armed.Store(true)
			if answeredWell(ch) {
				t.Error("the publish was answered as stored")
			}
			d.wantRefusal(await(d, closes), connectionForced, "")
		})
	}
}
