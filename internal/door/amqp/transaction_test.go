package amqp

import (
	"errors"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// The store fails either the transaction's commit or the one after it. If the publish and the ack
// had a commit each, the second case would keep one without the other.
func TestATransactionKeepsItsAcksAndPublishesTogether(t *testing.T) {
	t.Parallel()
	diskFailed := errors.New("the disk failed")
	for name, want := range map[string]struct {
		outcome     error
		job, result string
	}{
		"neither": {outcome: diskFailed, job: "job"},
		"both":    {result: "result"},
	} {
		t.Run(name, func(t *testing.T) {
			d, gate := startGatedDoor(t)
			conn := d.dial()
			setup, worker := d.channelOn(conn), testChannel{must(conn.Channel()), d}
			closes := conn.NotifyClose(make(chan *amqp091.Error, 1))
			d.check(errors.Join(setup.declare("jobs", nil), setup.declare("results", nil), worker.Tx()))
			setup.send("", "jobs", "job", nil)
			d.check(worker.want("jobs", "job").Ack(false))
			d.check(worker.Publish("", "results", false, false, amqp091.Publishing{Body: []byte("result")}))
			d.check(worker.sync())

			gate.armed.Store(true)
			committed := make(chan error, 1)
			go func() { committed <- worker.TxCommit() }()
			await(d, gate.reached)
			gate.armed.Store(want.outcome == nil)
			gate.outcome <- want.outcome
			if want.outcome == nil {
				gate.outcome <- diskFailed
			}
			if err := await(d, committed); (err == nil) != (want.outcome == nil) {
				t.Fatalf("the commit gave %v", err)
			}
			// Any further change meets the failure, after which the namespace has only what was stored.
			_ = setup.declare("further", nil)
			d.wantRefusal(await(d, closes), connectionForced, "")

			ns := d.server.config.Directory.Namespaces()[0]
			d.eventually("the reload", func() bool { return ns.Stats().Reloads > 0 && ns.Err() == nil })
			after := d.channel()
			after.want("jobs", want.job)
			after.want("results", want.result)
		})
	}
}

func TestAFullQueueRefusesOnlyItsPartOfATransaction(t *testing.T) {
	d := startPlainDoor(t)
	ch, tx := d.channel(), must(d.dial().Channel())
	d.check(errors.Join(ch.declare("full", amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"}), ch.declare("q", nil), tx.Tx()))
	for _, queue := range []string{"full", "q"} {
		d.check(tx.Publish("", queue, false, false, amqp091.Publishing{Body: []byte("m")}))
	}
	d.wantRefusal(tx.TxCommit(), preconditionFailed, "partial tx completion")
	ch.want("full", "")
	ch.want("q", "m")
}
