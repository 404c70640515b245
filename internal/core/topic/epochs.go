package topic

import (
	"slices"
	"sort"

	"waybill/internal/event/pack"
)

// epochZero is the start of 2026, in Unix seconds.
const epochZero = 1_767_225_600

// NextEpoch numbers a load of a namespace. It goes by the clock, so that a restored copy, whose
// stored epoch is old, still passes every epoch that its readers have seen. now is in Unix milliseconds.
func NextEpoch(stored int32, now int64) int32 { return max(stored+1, int32(now/1000-epochZero)) }

// epochStart is the first offset that a load of the namespace gave in a partition.
type epochStart struct {
	epoch  int32
	offset int64
}

// Epochs says which load of the namespace wrote each part of a log. A restore or the promotion of
// a lagging standby gives offsets again, and a reader finds that out by its epoch.
type Epochs struct {
	Current int32
	starts  []epochStart
	end     int64
}

// Epochs describes the log up to end. Later changes to the partition do not reach the result.
func (p *Partition) Epochs(current int32, end int64) Epochs { return Epochs{current, p.epochs, end} }

// At is the epoch that wrote an offset, or will. It is zero for what storage format 1 wrote.
func (e Epochs) At(offset int64) int32 {
	if offset >= e.end {
		return e.Current
	}
	if i := sort.Search(len(e.starts), func(i int) bool { return e.starts[i].offset > offset }); i > 0 {
		return e.starts[i-1].epoch
	}
	return 0
}

// End returns the latest epoch up to the given one that the log knows, and the offset at which that
// ended. What a reader of the given epoch saw from there on is not in this log. An epoch that is
// negative or yet to come gives -1 for both.
func (e Epochs) End(epoch int32) (known int32, end int64) {
	if epoch < 0 || epoch > e.Current {
		return -1, -1
	}
	known, end = epoch, e.end
	i := sort.Search(len(e.starts), func(i int) bool { return e.starts[i].epoch > epoch })
	if i > 0 && epoch < e.Current {
		known = e.starts[i-1].epoch
	}
	if i < len(e.starts) {
		end = e.starts[i].offset
	}
	return known, end
}

// BeginEpoch comes before an append. If the epoch is new to the partition, it forgets those that have
// left the log, and returns the row to store.
func (p *Partition) BeginEpoch(epoch int32) (row []byte) {
	kept := p.epochs
	if len(kept) > 0 && kept[len(kept)-1].epoch == epoch {
		return nil
	}
	for len(kept) > 1 && kept[1].offset <= p.Start.Offset {
		kept = kept[1:]
	}
	p.epochs = append(slices.Clone(kept), epochStart{epoch, p.End.Offset})
	for _, start := range p.epochs {
		row = pack.Int(pack.Int(row, start.epoch), start.offset)
	}
	return row
}

// RestoreEpochs reads a row that BeginEpoch returned.
func (p *Partition) RestoreEpochs(stored []byte) error {
	r := pack.NewReader(stored)
	for r.More() {
		p.epochs = append(p.epochs, epochStart{int32(r.Int()), r.Int()})
	}
	return r.Err()
}
