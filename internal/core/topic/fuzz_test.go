package topic

import (
	"slices"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event/pack"
)

// FuzzRows reads its input as each of a partition's rows.
func FuzzRows(f *testing.F) {
	f.Add((&Partition{End: Position{9, 900}}).Encode(nil))
	f.Add((&Partition{End: Position{9, 900}, Markers: Markers{1, 2}, Compaction: Compaction{Goal: 4, Blocked: true}}).Encode(nil))
	f.Add((&Entry{End: Position{9, 900}, Marks: []Mark{{1, 2}, {5, 0}}, MarkersBeforeEnd: 1}).Encode(nil))
	f.Add((&producerState{epoch: 1, batches: []producedBatch{{0, 2, 7}}}).encode())
	f.Add(OpenTransaction{3, 4}.Encode())
	f.Add([]byte{2, 4, 6})
	f.Fuzz(func(t *testing.T, row []byte) {
		fuzztest.RoundTrip(t, row,
			func(row []byte) (*Partition, error) { p := new(Partition); return p, p.Decode(row) },
			func(p *Partition) []byte { return p.Encode(nil) })
		fuzztest.RoundTrip(t, row, DecodeEntry, func(e Entry) []byte { return e.Encode(nil) })
		fuzztest.RoundTrip(t, row, DecodeOpenTransaction, OpenTransaction.Encode)
		fuzztest.RoundTrip(t, pack.AppendChecksum(slices.Clip(row), 0), func(row []byte) (Abort, error) { return DecodeAbort(9, row) }, Abort.Encode)
		fuzztest.RoundTrip(t, row, func(row []byte) (*producerState, error) {
			var p Partition
			err := p.RestoreProducer(1, row)
			return p.producers[1], err
		}, (*producerState).encode)
		fuzztest.InProportion(t, len(row), func() {
			var p Partition
			_, _ = p.RestoreEpochs(row), p.RestorePin(0, row)
		})
	})
}
