package amqp

import (
	"fmt"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

func timeoutOf(milliseconds any) amqp091.Table {
	return amqp091.Table{"x-consumer-timeout": milliseconds}
}

const anHour = 3_600_000

func (ch testChannel) closes() <-chan *amqp091.Error {
	return ch.NotifyClose(make(chan *amqp091.Error, 1))
}

func (ch testChannel) take(queue string, args amqp091.Table) amqp091.Delivery {
	return await(ch.door, must(ch.Consume(queue, "", false, false, false, false, args)))
}

func TestTheNearestTimeoutApplies(t *testing.T) {
	t.Parallel()
	d := startDoor(t, Config{ConsumerTimeout: 301 * time.Millisecond}, broker.Options{})
	conn := d.dial()
	for name, c := range map[string]struct {
		queue, consumer amqp091.Table
		milliseconds    int64
	}{
		"server":     {nil, nil, 301},
		"queue":      {timeoutOf(602), nil, 602},
		"consumer":   {timeoutOf(anHour), timeoutOf(303), 303},
		"not number": {timeoutOf("soon"), timeoutOf(0), 301},
	} {
		ch := d.channelOn(conn)
		closes := ch.closes()
		d.check(ch.declare(name, c.queue))
		ch.send("", name, "m", nil)
		began := time.Now()
		ch.take(name, c.consumer)
		d.wantRefusal(await(d, closes), preconditionFailed, fmt.Sprintf("used: %d ms", c.milliseconds))
		if took := time.Since(began); took.Milliseconds() < c.milliseconds {
			t.Errorf("%s: closed after %v", name, took)
		}
	}
}

func TestATimeoutIsBlamedOnTheOverdueDeliveryAlone(t *testing.T) {
	d := startPlainDoor(t)
	conn := d.dial()
	ch, bystander := d.channelOn(conn), d.channelOn(conn)
	closes := ch.closes()
	d.check(ch.declare("patient", timeoutOf(anHour)))
	// A queue that holds messages can gain a timeout, and keeps it when it is declared without.
	for _, args := range []amqp091.Table{nil, timeoutOf(200), nil} {
		d.check(ch.declare("hasty", args))
	}
	for _, queue := range []string{"patient", "hasty"} {
		bystander.send("", queue, "m", nil)
		ch.want(queue, "m")
	}
	d.wantRefusal(await(d, closes), preconditionFailed, "timed out")
	for queue, want := range map[string]ledger.Class{"patient": ledger.WorkerLost, "hasty": ledger.Timeout} {
		if got := d.lastFailure(queue); got != want {
			t.Errorf("%s failed as %v, want %v", queue, got, want)
		}
		d.check(bystander.want(queue, "m").Ack(false))
	}
}

func TestAnAckStopsTheTimeoutAndARollbackStartsItAgain(t *testing.T) {
	d := startPlainDoor(t)
	conn := d.dial()
	clock, ch := d.channelOn(conn), testChannel{must(conn.Channel()), d}
	clockCloses, closes := clock.closes(), ch.closes()
	d.check(ch.declare("q", timeoutOf(2000)))
	d.check(ch.Tx())
	clock.send("", "q", "1", nil)
	clock.send("", "q", "2", nil)
	d.check(ch.want("q", "1").Ack(false))
	clock.want("q", "2")
	d.wantRefusal(await(d, clockCloses), preconditionFailed, "timed out")
	d.check(ch.TxRollback())
	d.wantRefusal(await(d, closes), preconditionFailed, "timed out")
}

func TestATimeoutRefusesNoDeclaration(t *testing.T) {
	d := startGuardedDoor(t)
	d.check(d.channelAs("admin").declare("q", nil))
	d.check(d.channelAs("reader").declare("q", timeoutOf(1)))
	ns := must(d.server.config.Directory.Namespace(t.Context(), "shop"))
	if timeout := must(ns.Subscriptions.Get("q")).Notes[noteConsumerTimeout]; timeout != "" {
		t.Errorf("a user who may not change the queue gave it a timeout of %s", timeout)
	}
}

func (d *door) lastFailure(queue string) (class ledger.Class) {
	d.eventually("a failure in "+queue, func() bool {
		for class = range ledger.NumClasses {
			if class != ledger.NoClass && must(d.ns.Records.Discard(d.Context(), queue, delivery.Filter{Class: class}, true)) > 0 {
				return true
			}
		}
		return false
	})
	return class
}
