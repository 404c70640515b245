package txn

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"waybill/internal/event"
)

// play runs steps of the form "CALL [ID/EPOCH] => OUTCOME" on a new id, whose producer is 1/0 unless
// the first step sets its epoch. The id goes through its stored form after each. A call that
// ends in "+" follows KIP-890.
func play(t *testing.T, steps ...string) {
	t.Helper()
	lastID := int64(0)
	newID := func() int64 { lastID++; return lastID }
	tr := New(1, 1000, newID)
	for _, step := range steps {
		call, want, _ := strings.Cut(step, " => ")
		verb, who, _ := strings.Cut(call, " ")
		from := NoProducer
		_, _ = fmt.Sscanf(who, "%d/%d", &from.ID, &from.Epoch)
		var ending *Ending
		var err error
		before := tr
		switch verb {
		case "become":
			tr.Producer = from
		case "restart":
			ending, err = tr.Restart(2, 1000, from, newID)
		case "write":
			if err = tr.Check(from); err == nil && tr.State != Open {
				tr.Begin(2, 7)
			}
		case "timeout":
			ending = tr.Abandon(2, newID)
		default:
			ending, err = tr.End(2, from, strings.HasPrefix(verb, "commit"), strings.HasSuffix(verb, "+"), newID)
		}
		got := fmt.Sprintf("%s %d/%d", []string{"empty", "open", "committed", "aborted"}[tr.State], tr.ID, tr.Epoch)
		if ending != nil {
			got += fmt.Sprintf(", marker %d/%d %v", ending.Marker.ID, ending.Marker.Epoch, ending.Commit)
		}
		if err != nil {
			if got = map[error]string{ErrFenced: "fenced", ErrState: "bad state", ErrUnknownProducer: "unknown"}[err]; !reflect.DeepEqual(tr, before) {
				t.Fatalf("%s was refused, and changed the id", call)
			}
		}
		if got != want {
			t.Fatalf("%s: got %q, want %q", call, got, want)
		}
		if tr, err = Decode(tr.Encode()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheOlderFlowKeepsItsEpoch(t *testing.T) {
	play(t,
		"commit 1/0 => bad state",
		"abort 1/0 => bad state",
		"write 1/0 => open 1/0",
		"commit 1/0 => committed 1/0, marker 1/0 true",
		"commit 1/0 => committed 1/0",
		"abort 1/0 => bad state",
		"write 1/0 => open 1/0",
		"abort 1/0 => aborted 1/0, marker 1/0 false",
		"abort 1/0 => aborted 1/0",
		"commit 1/0 => bad state",
		"write 2/0 => unknown",
		"write 1/1 => fenced",
	)
}

func TestTheNewerFlowHasAnEpochForEachTransaction(t *testing.T) {
	play(t,
		"commit+ 1/0 => bad state",
		"write 1/0 => open 1/0",
		"commit+ 1/0 => committed 1/1, marker 1/1 true",
		"commit+ 1/0 => committed 1/1",
		"abort+ 1/0 => bad state",
		"write 1/0 => fenced",
		"commit+ 1/1 => bad state",
		"abort+ 1/1 => aborted 1/2",
		"abort+ 1/1 => aborted 1/2",
		"commit+ 1/1 => bad state",
		"write 1/2 => open 1/2",
		"abort+ 1/1 => fenced",
	)
}

func TestARivalFencesForGood(t *testing.T) {
	play(t,
		"write 1/0 => open 1/0",
		"restart => empty 1/2, marker 1/1 false",
		"write 1/2 => open 1/2",
		"write 1/0 => fenced",
		"commit 1/0 => fenced",
		"restart 1/0 => fenced",
		"commit 1/2 => committed 1/2, marker 1/2 true",
		"restart => empty 1/3",
		"restart 1/2 => fenced",
		"write 1/3 => open 1/3",
		"commit 1/3 => committed 1/3, marker 1/3 true",
		"commit+ 1/2 => fenced",
	)
}

func TestAProducerRecoversFromItsOwnErrorsAndTimeouts(t *testing.T) {
	play(t,
		"write 1/0 => open 1/0",
		"restart 1/0 => empty 1/1, marker 1/1 false",
		"restart 1/0 => empty 1/1",
		"abort+ 1/0 => fenced",
		"write 1/1 => open 1/1",
		"timeout => aborted 1/2, marker 1/2 false",
		"timeout => aborted 1/2",
		"write 1/1 => fenced",
		"commit 1/1 => fenced",
		"commit+ 1/1 => fenced",
		"abort+ 1/1 => aborted 1/2",
		"restart 1/1 => empty 1/2",
	)
}

func TestTheIDChangesWhenItsEpochsRunOut(t *testing.T) {
	play(t,
		"become 1/32766 => empty 1/32766",
		"write 1/32766 => open 1/32766",
		"commit+ 1/32766 => committed 2/0, marker 1/32767 true",
		"commit+ 1/32766 => committed 2/0",
		"write 1/32766 => fenced",
		"become 2/32766 => committed 2/32766",
		"write 2/32766 => open 2/32766",
		"restart => empty 3/1, marker 2/32767 false",
	)
}

func TestOffsetsMergeWithinLimitsAndAreStored(t *testing.T) {
	first := []Offset{{Group: "g", Topic: "t", Offset: 1}, {Group: "h", Topic: "t", TopicUID: [16]byte{9}, Offset: 2, LeaderEpoch: -1, Metadata: "m", At: 5}}
	merged, err := MergeOffsets(first, []Offset{{Group: "g", Topic: "t", Offset: 3}, {Group: "g", Topic: "t", Partition: 1, Offset: 4}})
	if err != nil || len(merged) != 3 || merged[0].Offset != 3 || first[0].Offset != 1 {
		t.Fatalf("got %+v, %v", merged, err)
	}
	tr := Transactor{State: Open, TakesOffsets: true, Offsets: merged}
	stored := tr.Encode()
	if back, err := Decode(stored); err != nil || !reflect.DeepEqual(back, tr) {
		t.Errorf("got %+v, %v", back, err)
	}
	stored[len(stored)/2] ^= 1
	if _, err := Decode(stored); err == nil {
		t.Error("a damaged row was read")
	}
	if _, err := MergeOffsets(merged, []Offset{{Metadata: strings.Repeat("x", MaxOffsetBytes)}}); !errors.Is(err, event.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}
