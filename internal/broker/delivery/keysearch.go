package delivery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/ledger"
	"waybill/internal/store"
)

// A search reads about scanRuns postings at a time, keeps up to cachedPages, and ends when it has found neededPages
// to admit or has read wrongPages in vain.
const (
	wrongPages  = 256
	scanRuns    = 256 << 10
	cachedPages = 256
	neededPages = 2 * ledger.SlicePages
)

// A call to the store costs about as much as reading callRows more rows, or callRuns more postings. So a search reads
// spansAhead entries of the parked pages' lane at a time, until it knows of manySpans.
const (
	callRows   = 256
	callRuns   = 8 << 10
	spansAhead = 32
	manySpans  = 1024
)

// keySearch looks keys up among a subscription's parked pages, within one read of withPages.
type keySearch struct {
	d *Dispatcher
	s *subscription

	// answers are in the order of the queries. One that is zero has to be asked for again.
	answers []ledger.KeyAnswer
	// needed holds the pages to admit with the answers.
	needed []ledger.Page

	// recent is the postings of the parked pages that the stored index has not reached, if they have been read.
	recent *segment
	// spans holds what is known of where the parked pages lie, in order.
	spans  []span
	cached int
	misses int64
}

// span is a parked page, and the gap before it back to from. One that ends at the highest number has no page.
type span struct {
	from, first, last uint64
	page              *ledger.Page
}

// run answers the queries a scan at a time, the first query's first. It answers none while the index is more than a segment behind.
func (k *keySearch) run(ctx context.Context, queries []ledger.KeyQuery, admitting bool) error {
	if k.answers = make([]ledger.KeyAnswer, len(queries)); len(queries) == 0 {
		return nil
	}
	recent, err := k.d.readSegment(ctx, k.s, k.s.keys.inUse().upTo)
	if k.recent = &recent; err != nil || !recent.last {
		return err
	}
	width := scanWidth(k.s.keys.inUse(), len(queries))
	scanOf := func(q ledger.KeyQuery) uint16 { return keyindex.PrefixOf(q.Hash).Bucket() / width }
	byScan := map[uint16][]int{}
	for i, q := range queries {
		byScan[scanOf(q)] = append(byScan[scanOf(q)], i)
	}
	for _, leader := range queries {
		asking := byScan[scanOf(leader)]
		delete(byScan, scanOf(leader))
		runs, err := k.runsOf(ctx, queries, asking)
		for j := 0; j < len(asking) && err == nil && !k.spent(admitting); j++ {
			q := queries[asking[j]]
			k.answers[asking[j]], err = k.answer(ctx, q, runs[keyindex.PrefixOf(q.Hash)], admitting)
		}
		if err != nil || k.spent(admitting) {
			return err
		}
	}
	return nil
}

// scanWidth is how many neighbouring buckets share a scan: as many as cost no more to read than another call would.
// When most buckets are asked for, little of a scan is wasted, and it may be longer.
func scanWidth(g generation, queries int) uint16 {
	width := keyindex.Buckets / max(1, g.rows/callRows+g.runs/callRuns)
	if queries >= keyindex.Buckets/2 {
		width = max(width, min(64, scanRuns*keyindex.Buckets/(g.runs+1)))
	}
	return uint16(max(1, width))
}

// spent is never true for an operator's search, which has no chain to keep its progress in.
func (k *keySearch) spent(admitting bool) bool {
	return admitting && (len(k.needed) >= neededPages || k.misses >= wrongPages)
}

// runsOf reads the postings for some of the queries, in one scan.
func (k *keySearch) runsOf(ctx context.Context, queries []ledger.KeyQuery, asking []int) (_ map[keyindex.Prefix][]keyindex.Run, err error) {
	if len(asking) == 0 {
		return nil, nil
	}
	prefixes, from := map[uint16][]keyindex.Prefix{}, uint64(math.MaxUint64)
	for _, i := range asking {
		prefix := keyindex.PrefixOf(queries[i].Hash)
		prefixes[prefix.Bucket()], from = append(prefixes[prefix.Bucket()], prefix), min(from, queries[i].From)
	}
	buckets, inUse := slices.Sorted(maps.Keys(prefixes)), k.s.keys.inUse()
	var found []store.Row
	if inUse.rows > 0 {
		found, err = k.d.commits.Store.Scan(ctx, store.Range{
			From: k.s.bucketKey(inUse, buckets[0]).Add64(from), To: k.s.bucketKey(inUse, buckets[len(buckets)-1]+1), MaxRows: math.MaxInt32,
		})
		if errors.Is(err, errs.ErrDamaged) {
			err = errors.Join(errKeyIndexDamaged, err)
		}
	}
	for _, bucket := range buckets {
		if row := k.recent.ByBucket[bucket]; row != nil {
			found = append(found, store.Row{Key: k.s.bucketKey(inUse, bucket), Value: row})
		}
	}
	runs := map[keyindex.Prefix][]keyindex.Run{}
	collect := func(prefix keyindex.Prefix, run keyindex.Run) { runs[prefix] = append(runs[prefix], run) }
	for _, row := range found {
		if only := prefixes[bucketOf(row.Key)]; only != nil {
			err = cmp.Or(err, eachPosting(k.s, row, only, collect))
		}
	}
	return runs, err
}

func (k *keySearch) answer(ctx context.Context, q ledger.KeyQuery, runs []keyindex.Run, admitting bool) (ledger.KeyAnswer, error) {
	slices.SortFunc(runs, func(a, b keyindex.Run) int { return cmp.Compare(a.From, b.From) })
	at := q.From
	for _, run := range runs {
		for at = max(at, run.From); at <= run.To; {
			sp, err := k.spanAt(ctx, at)
			if at = max(at, sp.first); err != nil || at >= q.Before && at <= run.To {
				return ledger.KeyAnswer{Hash: q.Hash, ClearTo: at}, err
			}
			if at > run.To {
				break
			}
			r, err := k.firstOfKey(ctx, sp, q.Hash)
			if err != nil || r != nil {
				return k.found(q, sp, r, admitting), err
			}
			if at = sp.last + 1; k.spent(admitting) {
				return ledger.KeyAnswer{Hash: q.Hash, ClearTo: at}, nil
			}
		}
	}
	return ledger.KeyAnswer{Hash: q.Hash, ClearTo: math.MaxUint64}, nil
}

func (k *keySearch) found(q ledger.KeyQuery, sp *span, r *ledger.Record, admitting bool) ledger.KeyAnswer {
	if r == nil {
		return ledger.KeyAnswer{}
	}
	before := r.Event.Seq < q.Before
	if admitting && before && q.NeedsPage(r) && !slices.ContainsFunc(k.needed, func(p ledger.Page) bool { return p.First == sp.first }) {
		k.needed = append(k.needed, *sp.page)
	}
	return ledger.KeyAnswer{Hash: q.Hash, ClearTo: r.Event.Seq, Found: before}
}

// spanAt returns the first parked page that ends at or after seq. The result is good until the next call.
func (k *keySearch) spanAt(ctx context.Context, seq uint64) (*span, error) {
	i := k.spanIndex(seq)
	if i < len(k.spans) && k.spans[i].from <= seq {
		return &k.spans[i], nil
	}
	limit := 1
	if len(k.spans) < manySpans {
		limit = spansAhead
	}
	entries, err := k.d.scanLane(ctx, k.s, ledger.Entry{Lane: ledger.ParkedPages, Key: seq}, limit)
	from := seq
	for _, e := range entries {
		k.noteSpan(span{from: min(from, e.First), first: e.First, last: e.Key})
		from = e.Key + 1
	}
	if len(entries) < limit {
		k.noteSpan(span{from: from, first: math.MaxUint64, last: math.MaxUint64})
	}
	return &k.spans[i], err
}

// spanIndex is that of the first known span that ends at or after seq.
func (k *keySearch) spanIndex(seq uint64) int {
	i, _ := slices.BinarySearchFunc(k.spans, seq, func(sp span, seq uint64) int { return cmp.Compare(sp.last, seq) })
	return i
}

func (k *keySearch) noteSpan(found span) {
	if i := k.spanIndex(found.last); i < len(k.spans) && k.spans[i].last == found.last {
		k.spans[i].from = min(k.spans[i].from, found.from)
	} else {
		k.spans = slices.Insert(k.spans, i, found)
	}
}

func (k *keySearch) firstOfKey(ctx context.Context, sp *span, hash uint64) (*ledger.Record, error) {
	read := sp.page == nil
	if read {
		pages, err := k.d.readPages(ctx, k.s, []uint64{sp.first})
		if err != nil {
			return nil, err
		}
		sp.page = &pages[0]
		if k.cached++; k.cached > cachedPages {
			k.spans, k.cached = nil, 0
		}
	}
	for _, r := range sp.page.Records {
		if r.KeyHash == hash && r.TakesKey() {
			return r, nil
		}
	}
	if read {
		k.misses++
	}
	return nil, nil
}

// finish keeps, under the lock, what the search has made that later ones can use.
func (k *keySearch) finish() {
	k.s.keys.misses += k.misses
	if k.recent != nil {
		k.d.keepSegment(k.s, *k.recent)
	}
}

// behindParked reports, for each of a subscription's records, whether an earlier one of its key is parked.
func (d *Dispatcher) behindParked(ctx context.Context, s *subscription, records []*ledger.Record) (map[uint64]bool, error) {
	behind := map[uint64]bool{}
	var queries []ledger.KeyQuery
	var search *keySearch
	ask := func() error {
		queries, search = queries[:0], &keySearch{d: d, s: s}
		for _, r := range records {
			if q, needed := s.ledger.KeyQueryFor(r); needed && r.State == ledger.Pending && !r.InFlight() {
				queries = append(queries, q)
			}
		}
		return nil
	}
	err := d.commits.Locked(ask)
	for answered := len(queries) == 0; !answered && err == nil; {
		_, err = d.withPagesAtOnce(ctx, s, func() ([]ledger.Page, error) {
			if err := d.commits.Locked(ask); err != nil {
				return nil, err
			}
			return nil, search.run(ctx, queries, false)
		}, func() error {
			search.finish()
			answered = search.recent == nil || search.recent.last
			for i, a := range search.answers {
				behind[queries[i].Before] = a.Found
			}
			return nil
		})
	}
	return behind, err
}
