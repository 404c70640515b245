package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// transport is how one lane gets events to workers. It keeps no account of them; the engine does.
type transport interface {
	join(ctx context.Context, service string) error
	publish(ctx context.Context, label Label) error
	// take returns nil if there is nothing for that worker now.
	take(ctx context.Context, c *pool, w *worker) (*parcel, error)
	// finish reports an attempt: NoClass is success, and WorkerLost a worker's death.
	finish(ctx context.Context, service string, p *parcel, failure ledger.Class) error
	// replay returns how many events it can offer again.
	replay(ctx context.Context, service string) (int64, error)
	redrive(ctx context.Context, label Label) error
	expire(ctx context.Context, count int) ([]Label, error)
	// owed lists what the service has yet to get.
	owed(ctx context.Context, service string) ([]Label, error)
	// describe fills in what is stored, in a view that already has its services and their workers.
	describe(ctx context.Context, view *LaneView, published int) error
}

// parcel is an event in a worker's hands.
type parcel struct {
	label   Label
	id      event.ID
	receipt delivery.Receipt
}

func newEvent(label Label) []event.Event {
	return []event.Event{{Key: []byte(label.Customer()), Body: []byte(label)}}
}

type lane struct {
	kind      Kind
	transport transport
	// pools is in the order of Setup.Services.
	pools []*pool
}

// pool is the workers of one service in one lane, and what they have done.
type pool struct {
	service string
	workers []*worker
	handled []Handling
}

type worker struct {
	holds *parcel
	// worked counts the rounds spent on what it holds.
	worked int
	// A doomed worker crashes when it next finishes an event, and is then down for one round.
	doomed, down bool
	// lastRead is one more than the partition it last read, so that it takes its partitions in turn.
	lastRead int32
	handled  int
}

func (l *lab) handOut(ctx context.Context) error {
	l.Round, l.HandedOut = l.Round+1, true
	var parts []string
	err := l.eachLane(func(ln *lane) error {
		var taken []Label
		for _, c := range ln.pools {
			for _, w := range c.workers {
				if w.holds != nil || w.down {
					continue
				}
				p, err := ln.transport.take(ctx, c, w)
				if err != nil {
					return err
				}
				if w.holds, w.worked = p, 0; p != nil {
					taken = append(taken, p.label)
				}
			}
		}
		parts = append(parts, fmt.Sprintf("%s from %s", list(taken), ln.kind.inSentence()))
		return nil
	})
	l.caption = fmt.Sprintf("Round %d begins: free workers take %s.", l.Round, strings.Join(parts, "; "))
	return err
}

func (l *lab) step(ctx context.Context) error {
	if !l.HandedOut {
		if err := l.handOut(ctx); err != nil {
			return err
		}
	}
	if l.HandedOut, l.idleRounds = false, l.idleRounds+1; l.advancing() {
		l.idleRounds = 0
	}
	var parts []string
	err := l.eachLane(func(ln *lane) error {
		var news []string
		for i, c := range ln.pools {
			before := len(c.handled)
			for j, w := range c.workers {
				item, err := l.work(ctx, ln, c, w, l.Services[i].Slow[j])
				if err != nil {
					return err
				}
				if item != "" {
					news = append(news, item)
				}
			}
			if err := ln.judgeOrder(ctx, c, before); err != nil {
				return err
			}
		}
		parts = append(parts, fmt.Sprintf("%s: %s.", ln.kind, list(news)))
		return nil
	})
	l.caption = fmt.Sprintf("Round %d ends. %s", l.Round, strings.Join(parts, " "))
	l.unixMilli.Add(roundLength.Milliseconds())
	return err
}

// advancing reports whether the round under way can change anything. An attempt at a poisoned event
// does only in Waybill's lane, where it brings the dead letter nearer.
func (l *lab) advancing() bool {
	for _, ln := range l.lanes {
		for _, c := range ln.pools {
			for _, w := range c.workers {
				if w.down || w.holds != nil && (ln.kind == Waybill || !slices.Contains(l.Poisoned, w.holds.label)) {
					return true
				}
			}
		}
	}
	return false
}

// stuck reports whether more rounds would change nothing. A worker that reads two partitions takes them
// in turn, so every worker must first have had time to fail once and take its next event.
func (l *lab) stuck() bool {
	attemptRounds := 1
	if slices.ContainsFunc(l.Services, func(s Service) bool { return slices.Contains(s.Slow, true) }) {
		attemptRounds = slowRounds
	}
	return l.idleRounds > attemptRounds
}

// work is one worker's round. It returns what to say of it, if it finished something.
func (l *lab) work(ctx context.Context, ln *lane, c *pool, w *worker, slow bool) (string, error) {
	w.down = false
	w.worked++
	if w.holds == nil || (slow && w.worked < slowRounds) {
		return "", nil
	}
	p := w.holds
	w.holds = nil
	if slices.Contains(l.Poisoned, p.label) {
		return string(p.label) + " (failed)", ln.transport.finish(ctx, c.service, p, ledger.Rejected)
	}
	w.handled++
	c.handled = append(c.handled, Handling{Label: p.label, Repeat: c.hasHandled(p.label)})
	if w.doomed {
		w.doomed, w.down = false, true
		return string(p.label) + " (then a crash)", ln.transport.finish(ctx, c.service, p, ledger.WorkerLost)
	}
	return string(p.label), ln.transport.finish(ctx, c.service, p, ledger.NoClass)
}

func (c *pool) hasHandled(label Label) bool {
	return slices.ContainsFunc(c.handled, func(h Handling) bool { return h.Label == label })
}

// judgeOrder marks what this round handled while an earlier event of the same customer is still to
// come. Two that finish in the same round count as in order.
func (ln *lane) judgeOrder(ctx context.Context, c *pool, from int) error {
	if from == len(c.handled) {
		return nil
	}
	owed, err := ln.transport.owed(ctx, c.service)
	owed = slices.DeleteFunc(owed, c.hasHandled)
	for i := from; i < len(c.handled); i++ {
		h := &c.handled[i]
		h.Early = !h.Repeat && slices.ContainsFunc(owed, func(earlier Label) bool { return earlier.precedes(h.Label) })
	}
	return err
}

// replay first stops a group's consumers, whose next commit would undo the rewind.
func (ln *lane) replay(ctx context.Context, c *pool) (int64, error) {
	if ln.kind == Log {
		for _, w := range c.workers {
			w.holds = nil
		}
	}
	return ln.transport.replay(ctx, c.service)
}

func list[T ~string](items []T) string {
	if len(items) == 0 {
		return "nothing"
	}
	return strings.Join(lists.Map(items, func(item T) string { return string(item) }), ", ")
}
