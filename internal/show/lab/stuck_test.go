package lab

import (
	"reflect"
	"testing"
)

// playOn makes rounds for as long as Play would.
func playOn(t *testing.T, moves Moves) *Snapshot {
	t.Helper()
	for {
		s, err := Run(t.Context(), moves)
		if err != nil {
			t.Fatal(err)
		}
		if !s.Busy() || s.Stuck {
			return s
		}
		moves = append(moves, Step)
	}
}

func TestPlayStopsWhenOnlyThePoisonIsLeft(t *testing.T) {
	for name, test := range map[string]struct {
		moves  Moves
		rounds string
	}{
		"the scenario": {times(4, Publish, PublishC, PublishC, Fail("A1")), "7"},
		// Its one worker reads both of the log's partitions, and spends three rounds on each failure.
		"a slow late service": {times(4, Publish, AddService, Slow("analytics", 1), Fail("A1")), "19"},
	} {
		s := playOn(t, test.moves)
		want(t, name+": stuck", s.Stuck, "true")
		want(t, name+": rounds", s.Round, test.rounds)
		want(t, name+": dead letters", s.DeadLetters(), "[A1]")
		for i, lane := range run(t, append(s.Moves, times(8, Step)...)...).all() {
			for j, service := range lane.Services {
				if !reflect.DeepEqual(service.Handled, s.Lanes[i].Services[j].Handled) {
					t.Errorf("%s: Play stopped, and %s had more to give", name, lane.Kind)
				}
			}
		}
		want(t, name+": busy once it is mended", playOn(t, append(s.Moves, Fail("A1"))).Busy(), "false")
	}
}

func TestTheDeadLetterOfACrashIsRedriven(t *testing.T) {
	moves := Moves{Publish}
	for _, worker := range []int{1, 2, 1} {
		moves = append(moves, Crash(billing, worker), Step)
	}
	s := playOn(t, moves)
	want(t, "dead letters", s.DeadLetters(), "[A1]")
	want(t, "stuck", s.Stuck, "true")
	s = playOn(t, append(s.Moves, Redrive("A1")))
	want(t, "the record", s.Lanes[2].Services[0].Messages, "[{A1 delivered 4}]")
}

func TestBothAttemptsOfACrashShowOneKey(t *testing.T) {
	first, second := after(t, "crash", 1).waybill.Services[0].Keys, after(t, "crash", 3).waybill.Services[0].Keys
	if len(first) != 2 || first[0].IdempotencyKey == first[1].IdempotencyKey {
		t.Fatalf("A1 and B1 were handed out with %+v", first)
	}
	want(t, "the keys afterwards", second, "[{{A1 delivered 2} "+first[0].IdempotencyKey+"}]")
}
