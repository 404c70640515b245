package topic

import (
	"maps"
	"slices"

	"waybill/internal/event/pack"
)

// NoOffset is the First of a transaction that has yet to write to the partition.
const NoOffset = -1

// Markers counts the transactions' markers that lie, with no event between them, just before each end of
// a log. A group that has read up to them is not behind, and misses nothing when they expire.
type Markers struct{ BeforeStart, BeforeEnd int64 }

// OpenTransaction is one partition's part in a transaction that has not ended.
type OpenTransaction struct {
	// Number names the transaction in its namespace.
	Number uint64
	First  int64
}

// Covers reports whether its producer's batch at an offset is this transaction's, and not an earlier one's.
func (o OpenTransaction) Covers(offset int64) bool { return o.First != NoOffset && o.First <= offset }

// Encode returns the stored form.
func (o OpenTransaction) Encode() []byte { return pack.Int(pack.Uint(nil, o.Number), o.First) }

// DecodeOpenTransaction is the inverse of Encode.
func DecodeOpenTransaction(stored []byte) (OpenTransaction, error) {
	r := pack.NewReader(stored)
	return OpenTransaction{r.Uint(), r.Int()}, r.Err()
}

// Transactions is the open transactions of one partition. A producer has at most one.
type Transactions struct {
	open map[int64]OpenTransaction
	// firsts holds, in order, the first offset of each that has written.
	firsts []int64
}

// Of returns a producer's open transaction.
func (t *Transactions) Of(producerID int64) (OpenTransaction, bool) {
	o, ok := t.open[producerID]
	return o, ok
}

// Len counts them.
func (t *Transactions) Len() int { return len(t.open) }

// All returns a copy of them, by producer.
func (t *Transactions) All() map[int64]OpenTransaction { return maps.Clone(t.open) }

// Put adds a producer's transaction, or gives it its first offset.
func (t *Transactions) Put(producerID int64, o OpenTransaction) {
	if t.open == nil {
		t.open = map[int64]OpenTransaction{}
	}
	if t.open[producerID] = o; o.First != NoOffset {
		i, _ := slices.BinarySearch(t.firsts, o.First)
		t.firsts = slices.Insert(t.firsts, i, o.First)
	}
}

// Remove ends a producer's transaction, and returns it.
func (t *Transactions) Remove(producerID int64) OpenTransaction {
	o := t.open[producerID]
	delete(t.open, producerID)
	if i, found := slices.BinarySearch(t.firsts, o.First); found {
		t.firsts = slices.Delete(t.firsts, i, i+1)
	}
	return o
}

// Stable is the last stable offset of a log with that end: every transaction below it has ended.
func (t *Transactions) Stable(end int64) int64 {
	if len(t.firsts) > 0 {
		return t.firsts[0]
	}
	return end
}

// Abort is an aborted transaction: its producer's transactional batches from First up to its Marker.
type Abort struct {
	ProducerID, First, Marker int64
	// Stable is the last stable offset just after it. No abort with a later marker starts below that,
	// which is what ends a search.
	Stable int64
}

// Encode returns the stored form, which is keyed by the marker.
func (a Abort) Encode() []byte {
	return pack.AppendChecksum(pack.Int(pack.Int(pack.Int(nil, a.ProducerID), a.First), a.Stable), 0)
}

// DecodeAbort is the inverse of Encode.
func DecodeAbort(marker int64, stored []byte) (Abort, error) {
	r := pack.NewCheckedReader(stored)
	return Abort{ProducerID: r.Int(), First: r.Int(), Stable: r.Int(), Marker: marker}, r.Err()
}
