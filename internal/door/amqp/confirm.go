package amqp

import (
	"slices"
	"sync"

	"waybill/internal/broker/commit"
	"waybill/internal/protocol/amqp/wire"
)

// maxOwedConfirms bounds the runs that wait for their commits. Past it the connection is not read.
const maxOwedConfirms = 1024

// confirmRun is the confirm of all a channel's publishes up to a tag that no earlier run covers.
type confirmRun struct {
	// commit is nil if none of them was stored.
	commit            *commit.Commit
	tag               uint64
	count             int32
	channel           uint16
	multiple, refused bool
}

// confirmer answers publishes as their commits become durable. Commits finish in order and so do
// its answers, which is why one frame may cover everything before it. It has a goroutine exactly
// while it owes something.
type confirmer struct {
	conn *connection

	mu   sync.Mutex
	owed []confirmRun
	// answered is signalled when owed shrinks.
	answered sync.Cond
}

func (ch *channel) selectConfirms(d *wire.Decoder) error {
	noWait := d.Flag()
	if err := d.End(); err != nil {
		return err
	}
	if ch.tx != nil {
		return preconditionFailed.because("cannot switch from tx to confirm mode")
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
	r.tag, r.count, r.multiple = next.tag, r.count+next.count, true
	return true
}

// expect passes over the messages that are owed no confirm.
func (f *confirmer) expect(messages []message, fates []fate, commit *commit.Commit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.owed) >= maxOwedConfirms {
		f.answered.Wait()
	}
	wasIdle := len(f.owed) == 0
	for i := range messages {
		m := &messages[i]
		next := confirmRun{commit: commit, tag: m.tag, count: 1, channel: m.channel.id, refused: fates[i].refused}
		if m.tag != 0 && (len(f.owed) == 0 || !f.owed[len(f.owed)-1].absorb(next)) {
			f.owed = append(f.owed, next)
		}
	}
	if wasIdle && len(f.owed) > 0 {
		go f.run(commit)
	}
}

// run answers until nothing is owed. commit is that of the first run.
func (f *confirmer) run(commit *commit.Commit) {
	c := f.conn
	for {
		failed := commit != nil && commit.Wait(c.lasting) != nil
		// A connection that is ending need not wait: what it still owes is bounded.
		_ = c.out.awaitAnswerRoom(c.ctx)
		f.mu.Lock()
		mustWrite := c.out.addAnswer(func(w *wire.Writer) { f.answer(w, commit, failed) })
		more := len(f.owed) > 0
		if more {
			commit = f.owed[0].commit
		}
		f.mu.Unlock()
		switch {
		case !more && mustWrite:
			// Writing here spares a publisher that waits for each confirm one more wake-up.
			c.out.write()
		case mustWrite:
			go c.out.write()
		}
		if !more {
			return
		}
	}
}

// answer writes the leading runs that belong to a finished commit.
func (f *confirmer) answer(w *wire.Writer, commit *commit.Commit, failed bool) {
	n := 0
	for ; n < len(f.owed) && f.owed[n].commit == commit; n++ {
		run, method := &f.owed[n], wire.BasicAck
		if failed || run.refused {
			method = wire.BasicNack
		}
		w.Method(run.channel, method).LongLong(run.tag).Flags(run.multiple).End()
	}
	f.owed = slices.Delete(f.owed, 0, n)
	f.answered.Signal()
}

// drain returns once every confirm that is owed is in the outbox.
func (f *confirmer) drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.owed) > 0 {
		f.answered.Wait()
	}
}
