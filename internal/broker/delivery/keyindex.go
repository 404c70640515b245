package delivery

import (
	"context"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/keyindex"
	"waybill/internal/core/ledger"
	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// A segment of the key index covers up to segmentPages. Up to loosePages are not worth one, and are read for each look-up.
const (
	segmentPages = 512
	loosePages   = 8
	// A shorter segment is stored once parking has rested this long, so that a restart has few pages to read.
	quietMillis = 1000
)

// keyIndex finds the parked records of a key. Only an ordered subscription with parked pages has one. It
// is built behind the parking, and postings are never deleted singly: once most are stale it is built
// again beside the one in use. It changes under the lock and, but for unposted and parkedAt, only within withPages.
type keyIndex struct {
	// generations holds the one in use, and then the one that will replace it, if any.
	generations []generation
	// segments numbers them, so that no two have the same row.
	segments uint32

	// changedIn numbers the last commit that a reader of the index must wait for.
	changedIn uint64
	// unposted counts the pages parked since the index last caught up, and misses those that look-ups have read in vain.
	unposted, misses int64
	parkedAt         int64
	// builtRows is how many rows it had when it was last built or loaded.
	builtRows int64
	// filling is a filter that has yet to be given the buckets from fillFrom on.
	filling  *keyindex.Filter
	fillFrom rows.Key
	// unfiltered is set once the pool has had too little room for a filter.
	// refilter asks for a new one although the ledger is content.
	unfiltered, refilter bool
}

// generation has a posting for every unsettled record with a key in the pages that start below upTo.
type generation struct {
	number     uint16
	upTo       uint64
	runs, rows int64
}

func (x *keyIndex) inUse() generation {
	if len(x.generations) == 0 {
		return generation{}
	}
	return x.generations[0]
}

func (s *subscription) bucketKey(g generation, bucket uint16) rows.Key {
	return rows.Postings.Of(s.id).Add32(uint32(g.number)<<16 | uint32(bucket))
}

func bucketOf(k rows.Key) uint16 { return uint16(k.Partition()) }

func (d *Dispatcher) saveKeyIndex(s *subscription) {
	var row []byte
	for i, g := range s.keys.generations {
		if i == 0 {
			row = pack.Uint(row, s.keys.segments)
		}
		row = pack.Int(pack.Int(pack.Uint(pack.Uint(row, g.number), g.upTo), g.runs), g.rows)
	}
	if row != nil {
		row = pack.AppendChecksum(row, 0)
	}
	d.commits.Set(rows.KeyIndex.Of(s.id), row)
	s.keys.changedIn = d.commits.Open().Number
}

func (x *keyIndex) restore(row []byte) error {
	r := pack.NewCheckedReader(row)
	for x.segments = uint32(r.Uint()); r.More(); {
		x.generations = append(x.generations, generation{uint16(r.Uint()), r.Uint(), r.Int(), r.Int()})
	}
	x.builtRows = x.inUse().rows
	return r.Err()
}

// segment is the postings of the pages that start from some point up to upTo.
type segment struct {
	keyindex.Rows
	upTo  uint64
	pages int
	// last is set if no page beyond it is parked.
	last bool
}

// readSegment takes in the open and dead pages among the parked ones, since any of them may be parked later.
func (d *Dispatcher) readSegment(ctx context.Context, s *subscription, from uint64) (segment, error) {
	parked, err := d.markedFirsts(ctx, s, rows.LaneEntry, from, segmentPages)
	if len(parked) == 0 {
		return segment{upTo: from, last: true}, err
	}
	firsts, next, err := d.firstsAmong(ctx, s, unsettledMarkers, from, segmentPages)
	next = min(next, parked[len(parked)-1]+1)
	read := segment{upTo: next, last: len(parked) < segmentPages && next > parked[len(parked)-1]}
	for read.pages < len(firsts) && firsts[read.pages] < next {
		read.pages++
	}
	postings := keyindex.NewSegment(read.pages * ledger.PageRecords)
	for i := 0; i < read.pages && err == nil; i += ledger.SlicePages {
		var values [][]byte
		values, err = d.pageRows(ctx, s, firsts[i:min(i+ledger.SlicePages, read.pages)])
		for j, value := range values {
			if value != nil && ledger.VisitPage(firsts[i+j], value, func(r *ledger.Record) { post(postings, r) }) != nil {
				return segment{}, d.pageError(s, damagedPage(s, firsts[i+j]))
			}
		}
	}
	read.Rows = postings.Encode()
	return read, err
}

func post(postings *keyindex.Segment, r *ledger.Record) {
	if r.Settled() {
		postings.Add(0, r.Event.Seq)
	} else {
		postings.Add(r.KeyHash, r.Event.Seq)
	}
}

// storeSegment adds to the generation at that index, which it starts if need be.
func (d *Dispatcher) storeSegment(s *subscription, at int, read segment) {
	x := &s.keys
	if at == len(x.generations) {
		x.generations = append(x.generations, generation{number: x.inUse().number + uint16(at)})
	}
	g := &x.generations[at]
	for bucket, row := range read.ByBucket {
		d.commits.Set(s.bucketKey(*g, bucket).Add64(read.Last).Add32(x.segments), row)
	}
	x.segments++
	g.upTo, g.runs, g.rows = max(g.upTo, read.upTo), g.runs+int64(read.Runs), g.rows+int64(len(read.ByBucket))
	d.saveKeyIndex(s)
}

// keepSegment stores one that was read to go on from the index in use, if it is worth that.
func (d *Dispatcher) keepSegment(s *subscription, read segment) {
	if read.pages > loosePages {
		d.storeSegment(s, 0, read)
	}
	if s.keys.unposted -= int64(read.pages); read.last {
		s.keys.unposted = 0
	}
}

// postRevived indexes records that a replay has made or unsettled, where the index has passed already.
func (d *Dispatcher) postRevived(s *subscription, revived []*ledger.Record) {
	s.keys.changedIn = d.commits.Open().Number
	for at, g := range s.keys.generations {
		if len(revived) > 0 && revived[0].PageFirst() < g.upTo {
			var postings keyindex.Segment
			for _, r := range revived {
				post(&postings, r)
			}
			d.storeSegment(s, at, segment{Rows: postings.Encode()})
		}
	}
}

// keyIndexChore returns the next thing that the index needs, or nil.
func (d *Dispatcher) keyIndexChore(s *subscription) chore {
	x := &s.keys
	switch {
	case !s.Ordered || !s.ledger.Window.HasParked():
		if len(x.generations) > 0 || x.filling != nil {
			return d.dropKeyIndex
		}
	case x.unposted >= segmentPages, x.unposted >= ledger.SlicePages && d.commits.Now > x.parkedAt+quietMillis:
		return func(ctx context.Context, s *subscription) error { return d.extendKeyIndex(ctx, s, 0) }
	case x.filling != nil:
		return d.fillFilter
	case x.refilter || !x.unfiltered && s.ledger.Window.WantsFilter():
		return d.beginFilter
	case len(x.generations) > 1 || len(x.generations) == 1 && x.wornOut(s.unsettled()):
		return func(ctx context.Context, s *subscription) error { return d.extendKeyIndex(ctx, s, 1) }
	}
	return nil
}

// wornOut reports whether the index is mostly stale, is in many small segments, or has sent look-ups to
// as many wrong pages as a rebuild would read. None of that is true of one that has just been built.
func (x *keyIndex) wornOut(unsettled int64) bool {
	const slack = 1 << 18
	g := x.inUse()
	return g.runs > 4*unsettled+slack || g.rows > 2*max(x.builtRows, g.runs/64)+slack || x.misses > unsettled/128+segmentPages
}

func readNothing() ([]ledger.Page, error) { return nil, nil }

func (d *Dispatcher) dropKeyIndex(ctx context.Context, s *subscription) error {
	_, err := d.withPagesAtOnce(ctx, s, readNothing, func() error {
		d.commits.DeleteOwned(s.id, rows.Postings)
		s.keys = keyIndex{}
		s.ledger.Window.BeginFilter(nil)
		d.saveKeyIndex(s)
		return nil
	})
	return err
}

// extendKeyIndex adds a segment to the generation in use, at 0, or to the next, which takes over once it has caught up.
func (d *Dispatcher) extendKeyIndex(ctx context.Context, s *subscription, at int) error {
	x := &s.keys
	var read segment
	_, err := d.withPagesAtOnce(ctx, s, func() (_ []ledger.Page, err error) {
		var from uint64
		if at < len(x.generations) {
			from = x.generations[at].upTo
		}
		read, err = d.readSegment(ctx, s, from)
		return nil, err
	}, func() error {
		if at == 0 {
			d.keepSegment(s, read)
		} else if d.storeSegment(s, at, read); read.last {
			old := x.generations[0]
			d.commits.DeleteRange(s.bucketKey(old, 0), s.bucketKey(old, keyindex.Buckets))
			x.generations, x.builtRows, x.misses, x.filling = x.generations[1:], x.generations[1].rows, 0, nil
			d.saveKeyIndex(s)
			// The filter is as stale as the index was.
			s.ledger.Window.BeginFilter(nil)
			x.unfiltered, x.refilter = false, true
		}
		return nil
	})
	return err
}

// errKeyIndexDamaged has the index dropped. The next look-up builds it again from the pages.
var errKeyIndexDamaged = errs.Damaged("a row of the key index fails its checksum")

func eachPosting(s *subscription, row store.Row, only []keyindex.Prefix, visit func(keyindex.Prefix, keyindex.Run)) error {
	if keyindex.Each(bucketOf(row.Key), row.Value, only, visit) != nil {
		return fmt.Errorf("subscription %d: %w", s.id, errKeyIndexDamaged)
	}
	return nil
}
