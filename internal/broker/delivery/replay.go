package delivery

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/core/topic"
	"waybill/internal/event"
)

// Replay says which retained events to deliver again.
type Replay struct {
	// They were published at or after From and, unless To is zero, before To.
	From, To time.Time
	// Key, if set, is what the subscription orders by.
	Key []byte
}

func (r Replay) narrowed() bool { return !r.To.IsZero() || len(r.Key) > 0 }

// keyChoice takes the events whose field has the key, or all if there is no key.
type keyChoice struct {
	field event.Field
	key   []byte
}

func (k keyChoice) takes(ev *event.Event) bool {
	return len(k.key) == 0 || bytes.Equal(k.field.Of(ev), k.key)
}

// indexed reports whether the log's key index knows where the chosen events are.
func (k keyChoice) indexed() bool {
	return len(k.key) > 0 && cmp.Or(k.field, event.FieldKey) == event.FieldKey
}

// Replay delivers some retained events again. A short replay is over when it returns; a long one
// goes on in the background, also after a restart.
func (ss Subscriptions) Replay(ctx context.Context, name string, r Replay) error {
	d := ss.Current()
	s, err := d.find(name)
	if err != nil {
		return err
	}
	err = d.commits.Apply(ctx, func() error {
		err := s.mayReplay(r)
		if err == nil {
			d.startCursor(s, r, 1)
		}
		return err
	})
	if err != nil {
		return err
	}
	d.hurryCursor(ctx, s)
	return nil
}

// mayReplay refuses what one cursor could not do exactly. Two replays that run to the end of the log
// become one, but joining a narrowed one to another would deliver events that nobody asked for.
func (s *subscription) mayReplay(r Replay) error {
	switch {
	case s.Deleted:
		return errs.NotFound("subscription", s.Name)
	case s.cursor != nil && (r.narrowed() || s.cursor.narrowed()):
		return errs.Conflict("a replay or a late start of %q is still reading the log, so try again when it has caught up", s.Name)
	}
	return checkRange(r.From, r.To)
}

// CountReplay is how many retained events a replay would look at, whether they match the bindings
// or not. Without a key, it may count too many in a compacted log.
func (ss Subscriptions) CountReplay(ctx context.Context, name string, r Replay) (count int64, _ error) {
	d := ss.Current()
	s, err := d.find(name)
	if err != nil {
		return 0, err
	}
	bounds := map[*log.Partition]log.Bounds{}
	choice, err := commit.View(d.commits, func() (keyChoice, error) {
		for _, t := range d.catalog.Upstream(s.SubscriptionEntry) {
			for _, p := range d.log.Topic(t).All() {
				bounds[p] = p.Bounds()
			}
		}
		return keyChoice{s.OrderBy, r.Key}, s.mayReplay(r)
	})
	if err != nil {
		return 0, err
	}
	for p, within := range bounds {
		first, end, err := offsetsBetween(ctx, p, within, r.From.UnixMilli(), endMillis(r.To))
		found := min(end-first, within.Events())
		if err == nil && len(r.Key) > 0 {
			found, err = d.countChosen(ctx, p, first, end, choice)
		}
		if err != nil {
			return 0, err
		}
		count += found
	}
	return count, nil
}

// offsetsBetween returns the stretch of a partition that was published in [from, to).
func offsetsBetween(ctx context.Context, p *log.Partition, within log.Bounds, from, to int64) (first, end int64, err error) {
	first, err = p.OffsetAt(ctx, within, from)
	if end = within.End; err == nil && to != ledger.Never {
		end, err = p.OffsetAt(ctx, within, to)
	}
	return first, end, err
}

func (d *Dispatcher) countChosen(ctx context.Context, p *log.Partition, offset, end int64, choice keyChoice) (count int64, err error) {
	places := topic.Spans{{First: offset, End: end}}
	if choice.indexed() && offset < end {
		if places, err = p.PlacesOf(ctx, choice.key, places[0]); err != nil {
			return 0, err
		}
	}
	for offset = places.Next(offset, end); offset < end; offset = places.Next(offset, end) {
		chunk, err := p.ChunkAt(ctx, offset, int(min(places.RunFrom(offset), walkEvents)))
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		if chunk == nil {
			// Nothing holds retention back for a count.
			start, err := commit.View(d.commits, func() (int64, error) { return p.Bounds().Start, nil })
			if err != nil || start <= offset {
				return 0, cmp.Or(err, p.Missing(offset))
			}
			offset = start
			continue
		}
		for {
			ev, err := chunk.Next(offset)
			if err != nil {
				return 0, errs.Damaged("%v", err)
			}
			if ev == nil || ev.ID.Offset >= end {
				break
			}
			if offset = ev.ID.Offset + 1; choice.takes(ev) {
				count++
			}
		}
		offset = chunk.End()
	}
	return count, nil
}
