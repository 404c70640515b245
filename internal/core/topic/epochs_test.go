package topic

import "testing"

func TestEpochsTellAReaderWhereItsLogEnds(t *testing.T) {
	var p Partition
	p.Append(0, 10, 0, 0) // as storage format 1 left it
	var row []byte
	for _, epoch := range []int32{5, 9} {
		row = p.BeginEpoch(epoch)
		p.Append(p.End.Offset, 10, 0, 0)
	}
	if p.BeginEpoch(9) != nil {
		t.Error("an epoch that has begun was stored again")
	}
	var restored Partition
	if err := restored.RestoreEpochs(row); err != nil {
		t.Fatal(err)
	}
	epochs := restored.Epochs(20, 30)
	for offset, want := range map[int64]int32{9: 0, 10: 5, 19: 5, 20: 9, 29: 9, 30: 20} {
		if got := epochs.At(offset); got != want {
			t.Errorf("offset %d has epoch %d, want %d", offset, got, want)
		}
	}
	for asked, want := range map[int32]epochStart{-1: {-1, -1}, 0: {0, 10}, 5: {5, 20}, 7: {5, 20}, 15: {9, 30}, 20: {20, 30}, 21: {-1, -1}} {
		if epoch, end := epochs.End(asked); (epochStart{epoch, end}) != want {
			t.Errorf("epoch %d ends as %d at %d, want %v", asked, epoch, end, want)
		}
	}
}

func TestNextEpochPassesBothTheStoredOneAndTheClock(t *testing.T) {
	const now = (epochZero + 1000) * 1000
	for stored, want := range map[int32]int32{0: 1000, 999: 1000, 1000: 1001, 5000: 5001} {
		if got := NextEpoch(stored, now); got != want {
			t.Errorf("after %d comes %d, want %d", stored, got, want)
		}
	}
}
