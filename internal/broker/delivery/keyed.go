package delivery

import (
	"context"
	"errors"
	"math"
	"slices"

	"waybill/internal/base/lists"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/log"
	"waybill/internal/broker/rows"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// keySources says when the log's key index can stand in for a walk over a subscription's records. The
// settings cannot say that, because records outlive the bindings and the order_by under which they were made.
type keySources struct {
	// Each record from since on has its event's own key, and if it has one, its event is in one of
	// topics. With no stored row, since is where the log ended at loading.
	since uint64
	// topics is in order, and is replaced, never changed in place. Past maxKeySources it stands for all.
	topics []uint32
	stored bool
	// dropped counts the topics that were last seen to be gone, and all their events came before droppedAt.
	dropped   int
	droppedAt uint64
}

const maxKeySources = 256

func (k *keySources) many() bool { return len(k.topics) > maxKeySources }

func (k *keySources) has(topic uint32) bool {
	_, found := slices.BinarySearch(k.topics, topic)
	return found || k.many()
}

// rulesOut reports whether the subscription is sure to have no record of an event.
func (k *keySources) rulesOut(ev *event.Event) bool {
	return len(ev.Key) > 0 && ev.ID.Seq >= k.since && !k.has(ev.ID.Topic)
}

func (k *keySources) encode() []byte {
	row := pack.Uint(nil, k.since)
	for _, topic := range k.topics {
		row = pack.Uint(row, topic)
	}
	return pack.AppendChecksum(row, 0)
}

func (k *keySources) restore(row []byte) error {
	in := pack.NewCheckedReader(row)
	for k.since, k.stored = in.Uint(), true; in.More(); {
		k.topics = append(k.topics, uint32(in.Uint()))
	}
	return in.Err()
}

// noteSource is told of each event of which a subscription may be about to make a record.
func (d *Dispatcher) noteSource(s *subscription, ev *event.Event) {
	k := &s.sources
	if s.OrderBy != "" && s.OrderBy != event.FieldKey {
		if k.stored {
			d.commits.Set(rows.KeySources.Of(s.id), nil)
		}
		*k = keySources{since: math.MaxUint64}
		return
	}
	if len(ev.Key) == 0 || k.has(ev.ID.Topic) {
		return
	}
	i, _ := slices.BinarySearch(k.topics, ev.ID.Topic)
	k.since, k.topics, k.stored = min(k.since, d.commits.NextSeq), slices.Insert(slices.Clone(k.topics), i, ev.ID.Topic), true
	d.commits.Set(rows.KeySources.Of(s.id), k.encode())
}

// keyedRecords is what is known of a filter without a walk: from a sequence number on, only the records at seqs can match.
type keyedRecords struct {
	from uint64
	seqs []uint64
}

var nothingKnown = keyedRecords{from: math.MaxUint64}

const (
	// recordsPerRead is about how many records can be walked over in the time of one read of the log.
	recordsPerRead = 256
	// A look-up may always take leastKeyReads, and never more than mostKeyReads.
	leastKeyReads, mostKeyReads = 64, 8192
)

// lookUpKey asks the key index, unless a walk would be quicker to find the wanted number of matches.
func (d *Dispatcher) lookUpKey(ctx context.Context, s *subscription, f Filter, wanted int) (keyedRecords, error) {
	if f.Event != nil {
		return keyedRecords{seqs: []uint64{f.Event.Seq}}, nil
	} else if len(f.Key) == 0 {
		return nothingKnown, nil
	}
	// An unsettled record pins its event, so the log has the events of them all.
	unsettled := f.markers() != nil
	var sources keySources
	var toWalk float64
	if err := d.commits.Locked(func() error {
		if sources, toWalk = s.sources, float64(d.commits.NextSeq); unsettled {
			toWalk = float64(s.outstanding())
		}
		return nil
	}); err != nil || sources.since == math.MaxUint64 || toWalk < recordsPerRead || !unsettled && sources.many() {
		return nothingKnown, err
	}
	// The more events a key has, the longer a look-up takes, and the sooner a walk has found enough.
	walkReads := toWalk / recordsPerRead
	reads := min(max(min(walkReads, math.Sqrt(walkReads*float64(wanted))), leastKeyReads), mostKeyReads)
	found, err := d.log.Find(ctx, log.Search{
		Key: f.Key, In: func(from log.Source) bool { return sources.has(from.ID) },
		// The record says whether it is hidden, and may know that before the log does.
		Uncommitted: true, MaxReads: int64(reads), Limit: mostKeyReads, Deadline: f.Deadline,
	})
	if errors.Is(err, log.ErrBroadSearch) {
		return nothingKnown, nil
	}
	known := keyedRecords{from: max(sources.since, found.Next), seqs: lists.Map(found.Matches, func(m log.Match) uint64 { return m.ID.Seq })}
	if err == nil && !unsettled {
		// Asking last allows for what retention took during the search.
		var complete uint64
		complete, err = d.completeFrom(ctx, s)
		known.from = max(known.from, complete)
	}
	slices.Reverse(known.seqs)
	known.seqs = seqsFrom(known.seqs, known.from)
	return known, err
}

// completeFrom returns a sequence number from which on the log has the event of each of a subscription's keyed records.
func (d *Dispatcher) completeFrom(ctx context.Context, s *subscription) (uint64, error) {
	var topics []*log.Topic
	droppedAt, err := commit.View(d.commits, func() (uint64, error) {
		k := &s.sources
		for _, id := range k.topics {
			if t := d.log.TopicByID(id); t != nil {
				topics = append(topics, t)
			}
		}
		if dropped := len(k.topics) - len(topics); dropped != k.dropped {
			k.dropped, k.droppedAt = dropped, d.commits.NextSeq
		}
		return k.droppedAt, nil
	})
	if err != nil {
		return 0, err
	}
	complete, err := d.log.CompleteFrom(ctx, topics)
	return max(complete, droppedAt), err
}

func seqsFrom(seqs []uint64, from uint64) []uint64 {
	i, _ := slices.BinarySearch(seqs, from)
	return seqs[i:]
}

// matchingPages is markedPages for a filter. Its first page may start before from.
func (d *Dispatcher) matchingPages(ctx context.Context, s *subscription, f Filter, known keyedRecords, from uint64) (_ []ledger.Page, next uint64, _ error) {
	if from < known.from {
		return d.markedPages(ctx, s, f.markers(), from, ledger.SlicePages)
	}
	seqs := seqsFrom(known.seqs, from)
	if next = math.MaxUint64; len(seqs) > ledger.SlicePages {
		seqs, next = seqs[:ledger.SlicePages], seqs[ledger.SlicePages]
	}
	pages, err := d.pagesHolding(ctx, s, seqs)
	return pages, next, err
}

// pagesHolding returns, in order, the pages that have a record at any of some rising sequence numbers.
func (d *Dispatcher) pagesHolding(ctx context.Context, s *subscription, seqs []uint64) (pages []ledger.Page, _ error) {
	for len(seqs) > 0 {
		found, err := d.pageAt(ctx, s, seqs[len(seqs)-1])
		if err != nil {
			return nil, err
		} else if len(found) == 0 {
			break
		}
		page := found[0]
		covered := seqsFrom(seqs, page.First)
		if slices.ContainsFunc(covered, func(seq uint64) bool { return page.Find(seq) != nil }) {
			pages = append(pages, page)
		}
		seqs = seqs[:len(seqs)-len(covered)]
	}
	slices.Reverse(pages)
	return pages, nil
}

// TraceAll is Trace for several events, in the subscriptions that shown allows, or in all if it is nil.
func (rs Records) TraceAll(ctx context.Context, events []*event.Event, shown func(subscription string) bool) (map[event.ID][]Record, error) {
	type traced struct {
		*subscription
		name    string
		sources keySources
	}
	d := rs.Current()
	all, err := viewAll(d, func(s *subscription) traced { return traced{s, s.Name, s.sources} })
	if err != nil {
		return nil, err
	}
	byEvent := map[uint64][]foundRecord{}
	for _, s := range all {
		if shown != nil && !shown(s.name) {
			continue
		}
		var seqs []uint64
		for _, ev := range events {
			if !s.sources.rulesOut(ev) {
				seqs = append(seqs, ev.ID.Seq)
			}
		}
		slices.Sort(seqs)
		pages, err := d.pagesHolding(ctx, s.subscription, seqs)
		if err != nil {
			return nil, err
		}
		for _, page := range pages {
			for _, seq := range seqs {
				if r := page.Find(seq); r != nil && !r.Hidden() {
					byEvent[seq] = append(byEvent[seq], foundRecord{s.subscription, r})
				}
			}
		}
	}
	var found []foundRecord
	for _, ev := range events {
		found = append(found, byEvent[ev.ID.Seq]...)
	}
	records, err := d.describe(ctx, found)
	traces := map[event.ID][]Record{}
	for _, r := range records {
		traces[r.EventID] = append(traces[r.EventID], r)
	}
	return traces, err
}
