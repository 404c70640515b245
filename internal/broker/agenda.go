package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"waybill/internal/ledger"
	"waybill/internal/store"
)

// The agenda is a stored list, by time, of rows that may be due for deletion. It lets old pages
// and dedup keys go without any scan of them, and costs nothing while none is due. An item is
// only a reminder: the review decides by what it finds.
type agendaItem struct {
	key    key
	due    int64
	kind   byte
	owner  uint32
	detail []byte
}

const agendaKeyBytes = 1 + 8 + 1 + 4 + 8

func (e *engine) schedule(due int64, kind byte, owner uint32, number uint64, detail []byte) {
	e.set(append(rowsOf(agendaRow).add64(uint64(due)), kind).add32(owner).add64(number), detail)
	e.agendaFrom = min(e.agendaFrom, due)
}

func decodeAgendaItem(k key, value []byte) (agendaItem, error) {
	if len(k) != agendaKeyBytes {
		return agendaItem{}, damaged("an agenda row is malformed")
	}
	return agendaItem{
		key: k, due: int64(binary.BigEndian.Uint64(k[1:])), kind: k[9], owner: binary.BigEndian.Uint32(k[10:]), detail: value,
	}, nil
}

// agendaRounds bounds one pass, so that a long agenda does not keep retention waiting.
const agendaRounds = 64

func (e *engine) workOffAgenda(ctx context.Context) error {
	for range agendaRounds {
		var from, now int64
		err := e.locked(func() error {
			if from, now = e.agendaFrom, e.now; from <= now {
				e.agendaFrom = ledger.Never
			}
			return nil
		})
		if err != nil || from > now {
			return err
		}
		next, err := e.reviewSome(ctx, from, now)
		e.mu.Lock()
		e.agendaFrom = min(e.agendaFrom, next)
		e.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// reviewSome returns a time before which it has left no item.
func (e *engine) reviewSome(ctx context.Context, from, now int64) (next int64, _ error) {
	const limit = 256
	if err := e.barrier(ctx); err != nil {
		return from, err
	}
	found, err := e.scan(ctx, store.Range{From: rowsOf(agendaRow).add64(uint64(from)), To: rowsOf(agendaRow).end(), MaxRows: limit})
	if err != nil {
		return from, err
	}
	for _, row := range found {
		item, err := decodeAgendaItem(row.Key, row.Value)
		switch {
		case err != nil:
		case item.due > now:
			return item.due, nil
		case item.kind == dedupRow:
			err = e.reviewDedup(ctx, item)
		default:
			err = e.reviewPage(ctx, item)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return from, err
		}
		from = item.due
	}
	if len(found) == limit {
		return from, nil
	}
	return ledger.Never, nil
}

// reviewPage discards a page's brief dead letters, or deletes it, if their time has come.
func (e *engine) reviewPage(ctx context.Context, item agendaItem) error {
	var s *subscription
	err := e.locked(func() error {
		if s = e.subscriptionsByID[item.owner]; s == nil || s.Deleted {
			s = nil
			e.set(item.key, nil)
		}
		return nil
	})
	if err != nil || s == nil {
		return err
	}
	first := item.key.last64()
	_, err = e.withPages(s, func() ([]ledger.Page, error) { return e.lookUpPages(ctx, s, []uint64{first}) }, func() error {
		e.set(item.key, nil)
		if page, stored := s.ledger.Resident(first); stored && len(page.Records) > 0 {
			if again := e.agePage(s, page); again != ledger.Never {
				e.schedule(again, pageRow, s.id, first, []byte{})
			}
		}
		return nil
	})
	return err
}

// agePage returns when to look again, or Never if a change to the page will bring that about.
func (e *engine) agePage(s *subscription, page ledger.Page) int64 {
	retention := s.RecordRetention.Milliseconds()
	summary := ledger.Summarize(page.Records)
	switch {
	case summary.OldestDeath != 0 && s.BriefDeadLetters:
		if due := summary.OldestDeath + retention; due > e.now {
			return due
		}
		for _, r := range page.Records {
			if r.State == DeadLettered && !r.Settled() && r.EndedAt+retention <= e.now {
				s.ledger.Discard(e.now, r)
			}
		}
		return ledger.Never
	case summary.SettledAt == 0:
		return ledger.Never
	case summary.SettledAt+retention > e.now:
		return summary.SettledAt + retention
	}
	for _, r := range page.Records {
		if p := e.partitionOf(r.Event); p != nil && p.Keeps(r.Event.Offset) {
			// A record lives as long as its event. Past the time that retention suggests, look
			// less and less often.
			if due := summary.SettledAt + p.topic.Retention.Age.Milliseconds(); due > e.now {
				return due
			}
			return e.now + max(time.Minute.Milliseconds(), (e.now-summary.SettledAt)/4)
		}
	}
	if slices.ContainsFunc(page.Records, (*ledger.Record).HasHistory) {
		last := page.Records[len(page.Records)-1].Event.Seq
		e.deleteRange(s.key(attemptRow, page.First), s.key(attemptRow, last+1))
	}
	s.ledger.Forget(page.First)
	return ledger.Never
}
