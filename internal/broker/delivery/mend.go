package delivery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/damage"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/store"
)

// Mend takes the place of Load, in a namespace that will not run. It adds to the open commit whatever makes
// the counters, markers, lanes and pins agree with the pages that can be read.
//
// Only a lost page knew which of its records were unsettled. But their pins still count them, so once every
// other record has been counted, the pins that are left over tell which chunks to look in. Each event there
// that falls in the page's range and routes to the subscription becomes a dead letter.
func (d *Dispatcher) Mend(ctx context.Context, entries []*catalog.SubscriptionEntry) error {
	pins := d.log.NewRecount()
	var harmed []*mending
	for _, entry := range entries {
		m := &mending{d: d, s: d.add(entry), pins: pins, expected: expectedRows{}, heads: map[ledger.Lane]ledger.Entry{}}
		if err := m.read(ctx); err != nil {
			return fmt.Errorf("subscription %q: %w", entry.Name, err)
		}
		if len(m.lost) > 0 {
			harmed = append(harmed, m)
		} else if header := m.recount.Header(false); header != nil {
			d.commits.Set(rows.Header.Of(entry.ID), header)
		}
	}
	if len(harmed) > 0 {
		err := pins.EachUnaccounted(ctx, func(p *log.Partition, ev *event.Event) {
			for _, m := range harmed {
				m.trace(p, ev)
			}
		})
		if err != nil {
			return err
		}
	}
	for _, m := range harmed {
		m.replaceLost()
	}
	return pins.Finish(ctx)
}

// mending is the mending of one subscription.
type mending struct {
	d       *Dispatcher
	s       *subscription
	pins    *log.Recount
	recount ledger.Recount

	expected expectedRows
	heads    map[ledger.Lane]ledger.Entry
	// listed holds where each page starts that a marker names, and unreadable each that is damaged.
	listed, unreadable []uint64
	sound              []seqRange
	lost               []lostRange
}

// seqRange is the sequence numbers from first up to end.
type seqRange struct{ first, end uint64 }

type lostRange struct {
	seqRange
	// certain is false for a range that is searched only because nothing tells where the lost records were.
	certain bool
	letters []*ledger.Record
}

func (m *mending) read(ctx context.Context) error {
	stored, id := m.d.commits.Store, m.s.id
	err := stored.Each(ctx, rows.Header.Of(id), func(_ rows.Key, value []byte) error {
		if m.recount.RestoreHeader(value) != nil {
			m.recount = ledger.Recount{}
			m.d.commits.Set(rows.Header.Of(id), nil)
		}
		return nil
	})
	derived := map[string][]byte{}
	for _, kind := range derivedKinds {
		err = cmp.Or(err, stored.Each(ctx, kind.Of(id), func(k rows.Key, value []byte) error {
			if derived[string(k)] = value; kind != rows.LaneHead {
				m.listed = append(m.listed, k.Last64())
			}
			return nil
		}))
	}
	slices.Sort(m.listed)
	if m.listed = slices.Compact(m.listed); err == nil {
		err = m.readPages(ctx)
	}
	if err == nil {
		m.correct(derived)
		m.findLost()
	}
	return err
}

func (m *mending) readPages(ctx context.Context) error {
	var previous store.Row
	var blind error
	pages := rows.Page.Of(m.s.id)
	err := store.WalkPast(ctx, m.d.commits.Store, store.Range{From: pages, To: pages.End(), MaxRows: 1024, MaxBytes: 4 << 20}, func(row store.Row) error {
		first := rows.Key(row.Key).Last64()
		if blind != nil {
			if err := m.hideBlock(ctx, previous, row); err != nil {
				return err
			}
		}
		if previous, blind = row, nil; m.take(first, row.Value) {
			return nil
		}
		return m.readAgain(ctx, first)
	}, func(hole store.Hole) error {
		if hole.OneRow {
			return m.readAgain(ctx, rows.Key(hole.From).Last64())
		} else if blind = hole.Cause; previous.Key == nil {
			return blind
		}
		return nil
	})
	return cmp.Or(err, blind)
}

// hideBlock deletes a bad block of keys, which takes a range from a row before it to a row after it. The pages
// in that range that can still be found by their keys are written again.
func (m *mending) hideBlock(ctx context.Context, before, after store.Row) error {
	m.d.commits.DeleteRange(before.Key, rows.Key(after.Key).Next())
	from, to := rows.Key(before.Key).Last64(), rows.Key(after.Key).Last64()
	if !slices.Contains(m.unreadable, from) {
		m.d.commits.Set(before.Key, before.Value)
	}
	m.d.commits.Set(after.Key, after.Value)
	m.unreadable = append(m.unreadable, from+1)
	for i, _ := slices.BinarySearch(m.listed, from+1); i < len(m.listed) && m.listed[i] < to; i++ {
		if err := m.readAgain(ctx, m.listed[i]); err != nil {
			return err
		}
	}
	return nil
}

// readAgain gives a page up only if a second read fails too.
func (m *mending) readAgain(ctx context.Context, first uint64) error {
	key := m.s.key(rows.Page, first)
	switch values, err := m.d.commits.Store.Get(ctx, key); {
	case err != nil && !errors.Is(err, errs.ErrDamaged):
		return err
	case err == nil && m.take(first, values[0]):
		m.d.commits.Set(key, values[0])
	default:
		m.d.commits.Set(key, nil)
		m.unreadable = append(m.unreadable, first)
	}
	return nil
}

func (m *mending) take(first uint64, row []byte) (sound bool) {
	page, err := ledger.DecodePage(first, row)
	if err != nil || len(page.Records) == 0 {
		return false
	}
	m.sound = append(m.sound, seqRange{first, page.Last() + 1})
	m.recount.Add(page)
	m.expected.addPage(m.s, page, m.heads)
	for _, r := range page.Records {
		if !r.Settled() {
			m.pins.Need(r.Event)
		}
	}
	return true
}

// correct writes the differences between the stored markers and lanes and those that follow from the pages.
func (m *mending) correct(stored map[string][]byte) {
	for lane, head := range m.heads {
		m.expected[string(m.s.laneKey(rows.LaneHead, lane))] = encodeHead(ledger.Head{Entry: head})
	}
	for key := range stored {
		if _, wanted := m.expected[key]; !wanted {
			m.d.commits.Set(rows.Key(key), nil)
		}
	}
	for key, want := range m.expected {
		if value, exists := stored[key]; !exists || !bytes.Equal(value, want) {
			m.d.commits.Set(rows.Key(key), append([]byte{}, want...))
		}
	}
	m.expected, m.heads = nil, nil
}

// findLost looks between the sound pages for the start of one that is damaged or missing.
func (m *mending) findLost() {
	slices.SortFunc(m.sound, func(a, b seqRange) int { return cmp.Compare(a.first, b.first) })
	starts := slices.Concat(m.listed, m.unreadable)
	slices.Sort(starts)
	slices.Sort(m.unreadable)
	var between []lostRange
	previous := seqRange{}
	for _, next := range append(m.sound, seqRange{first: m.d.commits.NextSeq}) {
		gap := lostRange{seqRange: seqRange{previous.end, next.first}}
		if i, _ := slices.BinarySearch(starts, previous.first+1); i < len(starts) && starts[i] < gap.end {
			gap.first, gap.certain = max(gap.first, starts[i]), true
		}
		if previous = next; gap.first >= gap.end {
			continue
		} else if gap.certain {
			m.lost = append(m.lost, gap)
		} else {
			between = append(between, gap)
		}
	}
	if len(m.lost) == 0 && m.recount.Missing() > 0 {
		m.lost = between
	}
	m.sound, m.listed = nil, nil
}

// trace makes a dead letter of an event whose record may have been in a lost page.
func (m *mending) trace(p *log.Partition, ev *event.Event) {
	d, s, seq := m.d, m.s, ev.ID.Seq
	i := sort.Search(len(m.lost), func(i int) bool { return m.lost[i].end > seq })
	if i == len(m.lost) || seq < m.lost[i].first || s.Deleted || p.Topic.ID != s.id && !m.reaches(p, ev) {
		return
	}
	letter, attempt := s.ledger.InPlaceOfLost(d.commits.Now, ev)
	m.lost[i].letters = append(m.lost[i].letters, letter)
	d.commits.Set(s.key(rows.Attempt, seq).Add32(attempt.Number), attempt.Encode(nil))
	m.pins.Need(ev.ID)
}

func (m *mending) reaches(p *log.Partition, ev *event.Event) bool {
	for screening := (&catalog.Screening{}); ; screening.Run() {
		if reached := m.d.catalog.Route(nil, p.Topic.TopicEntry, ev, screening); !screening.Undecided() {
			return slices.Contains(reached, catalog.Target{Subscription: m.s.SubscriptionEntry})
		}
	}
}

func (m *mending) replaceLost() {
	d, s := m.d, m.s
	report := func(format string, args ...any) {
		d.log.Damage().Add(d.commits, damage.Loss{Subscription: s.Name, Detail: fmt.Sprintf(format, args...)})
	}
	for _, lost := range m.lost {
		if !lost.certain && len(lost.letters) == 0 {
			continue
		}
		for _, kind := range []rows.Kind{rows.Attempt, rows.Correction, rows.CorrectedBody} {
			d.commits.DeleteRange(s.key(kind, lost.first), s.key(kind, lost.end))
		}
		slices.SortFunc(lost.letters, func(a, b *ledger.Record) int { return cmp.Compare(a.Event.Seq, b.Event.Seq) })
		for letters := range slices.Chunk(lost.letters, ledger.PageRecords) {
			page := ledger.Page{First: letters[0].Event.Seq, Records: letters}
			m.recount.AddNew(page)
			d.writePage(s, s.ledger.NewPage(page))
		}
		outcome := "None could be made a dead letter."
		if n := len(lost.letters); n > 0 {
			outcome = fmt.Sprintf("%d are now dead letters that can be redriven, from event %s to event %s.", n, lost.letters[0].Event, lost.letters[n-1].Event)
		}
		report("The delivery records of subscription %s with sequence numbers %d to %d are lost. %s", s.Name, lost.first, lost.end-1, outcome)
	}
	if missing := m.recount.Missing(); missing > 0 {
		report("%d unsettled deliveries of subscription %s are lost with no dead letter, because their events could not be found.", missing, s.Name)
	}
	d.commits.Set(rows.Header.Of(s.id), m.recount.Header(true))
	d.commits.DeleteOwned(s.id, rows.Postings, rows.KeyIndex)
}
