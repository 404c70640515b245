package lab

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"waybill/internal/broker/errs"
)

func TestEventsComeInTheirOrder(t *testing.T) {
	s, err := Run(t.Context(), times(8, Publish))
	if err != nil {
		t.Fatal(err)
	}
	want(t, "events", s.Published, "[A1 A2 B1 B2 A3 B3 A4 B4]")
	want(t, "partition 0", byState(s.Lanes[1].Partitions[0].Cells), "kept A1 A2 A3 A4")
	want(t, "partition 1", byState(s.Lanes[1].Partitions[1].Cells), "kept B1 B2 B3 B4")
}

func TestAServiceThatJoinsAfterRetentionMissesWhatIsGone(t *testing.T) {
	l := run(t, times(6, Publish, Step, Step, Step, Expire, AddService)...)
	want(t, "missed", []int{l.queue.Missed(), l.log.Missed(), l.waybill.Missed()}, "[6 4 4]")
}

func TestTextGivesEachBeatWithTheLanesAfterIt(t *testing.T) {
	scenario, _ := FindScenario("retention")
	var out strings.Builder
	if err := WriteText(t.Context(), &out, scenario); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(out.String()), " ")
	for _, phrase := range []string{
		"1. Of 8 events", "billing offsets 1 and 1, lag 6; handled A1 B1",
		"2. The 4 oldest expire", "Log tally copies made 8, stored now 4, order kept, missed 2", "partition 1 expired B1 B2; kept B3 B4",
	} {
		var found bool
		if _, text, found = strings.Cut(text, phrase); !found {
			t.Fatalf("%q is missing, or out of order, in:\n%s", phrase, &out)
		}
	}
}

func TestRunsAreBounded(t *testing.T) {
	for name, moves := range map[string]Moves{
		"too many moves":    times(MaxMoves+1, Slow(billing, 1)),
		"too many events":   times(MaxEvents+1, Publish),
		"too many workers":  times(MaxWorkers-1, AddWorker(billing)),
		"too many services": times(len(serviceNames), AddService),
		"no such worker":    {Slow(billing, 3)},
		"worker zero":       {Crash(billing, 0)},
		"no such service":   {Replay("analytics")},
		"no such event":     {Publish, Fail("B1")},
		"an empty event":    {Fail("")},
		"a second hand-out": {HandOut, HandOut},
		"an argument":       {"step-billing"},
		"nonsense":          {"<b>"},
	} {
		if _, err := Run(t.Context(), moves); !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := ParseMoves(strings.Repeat("step.", 1<<20)); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("a long text: got %v", err)
	}
}

// BenchmarkTheLongestRun is the most that one request can ask of a server.
func BenchmarkTheLongestRun(b *testing.B) {
	moves := times(MaxEvents, Publish, AddService, AddService, Fail("A1"), Fail("A2"), Fail("B1"))
	for _, service := range serviceNames {
		moves = append(moves, AddWorker(service), AddWorker(service))
	}
	moves = append(moves, times(MaxMoves-len(moves), Step)...)
	for b.Loop() {
		if _, err := Run(b.Context(), moves); err != nil {
			b.Fatal(err)
		}
	}
}

func TestARunWaitsForItsTurn(t *testing.T) {
	for range cap(running) {
		running <- struct{}{}
		defer func() { <-running }()
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// randomMoves is a legal run that ends with no poison, and with enough rounds to drain.
func randomMoves(t *testing.T, seed uint64) Moves {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &Snapshot{Setup: Setup{Services: []Service{{Name: billing, Slow: []bool{false, false}}}}}
	for len(s.Moves) < 20 {
		service := s.Services[random.IntN(len(s.Services))]
		worker := 1 + random.IntN(len(service.Slow))
		choices := Moves{
			Publish, Publish, Publish, PublishC, Step, Step, Step, HandOut, Expire, AddService, Fail("A1"), Fail("B1"),
			AddWorker(service.Name), Replay(service.Name), Slow(service.Name, worker), Crash(service.Name, worker),
		}
		if move := choices[random.IntN(len(choices))]; s.Allows(move) {
			next, err := Run(t.Context(), append(s.Moves, move))
			if err != nil {
				t.Fatalf("seed %d, %s.%s: %v", seed, s.Moves, move, err)
			}
			s = next
		}
	}
	moves := s.Moves
	for _, label := range s.Poisoned {
		moves = append(moves, Fail(string(label)))
	}
	return append(moves, times((slowRounds+1)*(len(s.Published)+MaxWorkers), Step)...)
}

// The page replays a run for each look, so a run must always go the same way.
func TestAnyRunIsRepeatableAndKeepsThePromises(t *testing.T) {
	for seed := range uint64(8) {
		moves := randomMoves(t, seed)
		l := run(t, moves...)
		if again := run(t, moves...); !reflect.DeepEqual(l, again) {
			t.Errorf("seed %d, %s went two ways:\n%+v\n%+v", seed, moves, l, again)
		}
		if !l.log.OrderKept() || !l.waybill.OrderKept() {
			t.Errorf("seed %d, %s broke the order", seed, moves)
		}
		for _, lane := range l.all() {
			if slices.ContainsFunc(lane.Services, func(s ServiceView) bool { return s.Backlog > 0 }) {
				t.Errorf("seed %d, %s did not drain %+v", seed, moves, lane)
			}
		}
		want(t, "missed by billing's subscription", l.waybill.Services[0].Missed, "0")
	}
}
