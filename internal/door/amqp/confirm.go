package amqp

import (
	"sync"

	"waybill/internal/broker"
	"waybill/internal/door/amqp/wire"
)

// maxOwedConfirms bounds the runs that wait for their commits. Past it the connection is not read.
const maxOwedConfirms = 1024

// confirmRun is the confirm of all a channel's publishes up to a tag that no earlier run covers.
type confirmRun struct {
	// commit is nil if none of them was stored.
	commit            *broker.Commit
	tag               uint64
	channel           uint16
	multiple, refused bool
}

// confirmer answers publishes as their commits become durable. Commits finish in order and so do
// its answers, which is why one frame may cover everything before it. A nil one has nothing to do.
type confirmer struct {
	conn *connection
	runs chan confirmRun
	// owed counts the runs that are not yet in the outbox.
	owed sync.WaitGroup
}

func (ch *channel) selectConfirms(d *wire.Decoder) error {
	var noWait bool
	d.Flags(&noWait)
	if err := d.End(); err != nil {
		return err
	}
	if ch.tx != nil {
		return preconditionFailed.because("cannot switch from tx to confirm mode")
	}
	if c := ch.conn; c.confirmer == nil {
		c.confirmer = &confirmer{conn: c, runs: make(chan confirmRun, maxOwedConfirms)}
		c.server.goroutines.Go(c.confirmer.run)
	}
	ch.confirming = true
	ch.reply(wire.ConfirmSelectOK, noWait)
	return nil
}

// absorb extends r to cover next, if one frame can answer both.
func (r *confirmRun) absorb(next confirmRun) bool {
	if r.channel != next.channel || r.refused != next.refused || r.commit != next.commit {
		return false
	}
	r.tag, r.multiple = next.tag, true
	return true
}

func (f *confirmer) expect(messages []message, fates []fate, commit *broker.Commit) {
	var run confirmRun
	for i := range messages {
		m := &messages[i]
		next := confirmRun{commit: commit, tag: m.tag, channel: m.channel.id, refused: fates[i].refused}
		if m.tag != 0 && !run.absorb(next) {
			f.enqueue(run)
			run = next
		}
	}
	f.enqueue(run)
}

func (f *confirmer) enqueue(run confirmRun) {
	if run.tag != 0 {
		f.owed.Add(1)
		f.runs <- run
	}
}

func (f *confirmer) run() {
	for run := range f.runs {
		for run.tag != 0 {
			run = f.answer(run)
		}
	}
}

// answer confirms a run once it is durable, with those of its commit that queued up meanwhile.
// It returns the first that it took and could not cover, if any.
func (f *confirmer) answer(run confirmRun) (next confirmRun) {
	c := f.conn
	failed := run.commit != nil && run.commit.Wait(c.lasting) != nil
	// A connection that is ending need not wait: what it still owes is bounded.
	_ = c.out.awaitAnswerRoom(c.ctx)
	covered := 1
	for len(f.runs) > 0 {
		if next = <-f.runs; !run.absorb(next) {
			break
		}
		next = confirmRun{}
		covered++
	}
	method := wire.BasicAck
	if failed || run.refused {
		method = wire.BasicNack
	}
	c.out.answer(func(w *wire.Writer) { w.Method(run.channel, method).LongLong(run.tag).Flags(run.multiple).End() })
	f.owed.Add(-covered)
	return next
}

// drain returns once every confirm that is owed is in the outbox.
func (f *confirmer) drain() { f.owed.Wait() }

func (f *confirmer) stop() {
	if f != nil {
		f.drain()
		close(f.runs)
	}
}
