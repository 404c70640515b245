package history

import "slices"

// Transaction is writes, and perhaps acks, of which all must happen or none. It is Failed if it was
// refused or aborted, or if its client never asked to commit it.
type Transaction struct {
	Span
	Door   string
	Writes []*Publish
	// Acks are of deliveries that nothing but a transaction settles.
	Acks []*Ack
	// CommitAsked is a moment before which nobody may have a write of it.
	CommitAsked Moment
}

// BeginTransaction is called before the first byte is sent. No two of the writes may have one key.
func (h *History) BeginTransaction(door string, writes []Publish, acks []*Ack) *Transaction {
	t := &Transaction{Span: Span{Began: h.Now()}, Door: door, Acks: acks}
	for _, w := range writes {
		w.Door, w.transaction = door, t
		t.Writes = append(t.Writes, h.BeginPublish(w))
	}
	return add(h, &h.Transactions, t)
}

// AskToCommit is called before the request to commit is first sent.
func (h *History) AskToCommit(t *Transaction) { t.CommitAsked = h.Now() }

// EndTransaction gives a transaction, its writes and its acks their outcome.
func (h *History) EndTransaction(t *Transaction, outcome Outcome) {
	for _, w := range t.Writes {
		h.End(&w.Span, outcome)
	}
	for _, a := range t.Acks {
		h.End(&a.Span, outcome)
	}
	h.End(&t.Span, outcome)
}

func (c *checker) checkTransactions() {
	// commits counts, for each event that transactions acked, those of them that took effect.
	commits := map[addressed]int{}
	for _, t := range c.Transactions {
		var had, missed []addressed
		for _, w := range t.Writes {
			for _, reader := range w.Readers {
				if e := (addressed{reader, w.Body}); c.has(e) {
					had = append(had, e)
				} else {
					missed = append(missed, e)
				}
			}
		}
		c.checkWrites(t, had, missed)
		for _, a := range t.Acks {
			commits[a.Of.addressed()] += min(len(had), 1)
		}
	}
	// Everything has drained, so each of those events was acked.
	for e, n := range commits {
		if n != 1 {
			c.report(TornTransaction, "%s acked %s once, and its results were published %d times", e.reader, e.body, n)
		}
	}
}

func (c *checker) checkWrites(t *Transaction, had, missed []addressed) {
	early := slices.IndexFunc(had, func(e addressed) bool { return c.firstHad[e] < t.CommitAsked })
	switch {
	case t.Outcome == Failed && len(had) > 0:
		c.report(AbortedRead, "%s got %s, whose transaction did not commit", had[0].reader, had[0].body)
		return
	case early >= 0:
		c.report(AbortedRead, "%s got %s while its transaction was open", had[early].reader, had[early].body)
	}
	if t.Outcome == Done && len(missed) > 0 {
		c.report(LostWrite, "%s never reached %s", missed[0].body, missed[0].reader)
	}
	if len(had) > 0 && len(missed) > 0 {
		c.report(TornTransaction, "%s got %s, and %s did not get %s", had[0].reader, had[0].body, missed[0].reader, missed[0].body)
	}
}

// noteHad keeps the earliest moment by which a reader had an event.
func (c *checker) noteHad(e addressed, at Moment) {
	if first, had := c.firstHad[e]; !had || at < first {
		c.firstHad[e] = at
	}
}
