package lab

import (
	"fmt"
	"strings"
	"testing"
)

// lanes is a snapshot's three lanes.
type lanes struct{ queue, log, waybill LaneView }

func run(t *testing.T, moves ...Move) lanes {
	t.Helper()
	s, err := Run(t.Context(), moves)
	if err != nil {
		t.Fatal(err)
	}
	return lanes{s.Lanes[0], s.Lanes[1], s.Lanes[2]}
}

func (l lanes) all() []LaneView { return []LaneView{l.queue, l.log, l.waybill} }

// after plays a scenario through one of its beats, counted from one.
func after(t *testing.T, name string, beat int) lanes {
	t.Helper()
	s, ok := FindScenario(name)
	if !ok {
		t.Fatalf("there is no scenario %q", name)
	}
	return run(t, s.Through(beat)...)
}

func want(t *testing.T, what string, got any, wanted string) {
	t.Helper()
	if text := fmt.Sprint(got); text != wanted {
		t.Errorf("%s: got %s, want %s", what, text, wanted)
	}
}

func handled(s ServiceView) string {
	var labels []string
	for _, h := range s.Handled {
		labels = append(labels, string(h.Label))
	}
	return strings.Join(labels, " ")
}

func holding(s ServiceView) (labels []Label) {
	for _, w := range s.Workers {
		labels = append(labels, w.Holds)
	}
	return labels
}

func shares(s ServiceView) (counts []int) {
	for _, w := range s.Workers {
		counts = append(counts, w.Handled)
	}
	return counts
}

func TestDeleteOrKeep(t *testing.T) {
	l := after(t, "delete-or-keep", 2)
	want(t, "queue", byState(l.queue.Services[0].Messages), "unacked A1 A2; ready B1 B2")
	want(t, "offsets and lags", l.log.Services[0].Offsets, "[{0 2} {0 2}]")
	want(t, "records", byState(l.waybill.Services[0].Messages), "unacked A1 B1; held A2 B2")

	l = after(t, "delete-or-keep", 4)
	want(t, "stored by the queue", l.queue.Stored, "0")
	want(t, "queue", byState(l.queue.Services[0].Messages), "deleted A1 A2 B1 B2")
	want(t, "stored by the log", l.log.Stored, "4")
	want(t, "offsets and lags", l.log.Services[0].Offsets, "[{2 0} {2 0}]")
	want(t, "stored by Waybill", l.waybill.Stored, "4")
	want(t, "records", byState(l.waybill.Services[0].Messages), "delivered A1 A2 B1 B2")
}

func TestReplay(t *testing.T) {
	l := after(t, "replay", 3)
	want(t, "queue", handled(l.queue.Services[0]), "A1 A2 B1 B2")
	want(t, "the queue's backlog", l.queue.Services[0].Backlog, "0")
	want(t, "log", handled(l.log.Services[0]), "A1 B1 A2 B2 A1 B1")
	want(t, "offsets and lags", l.log.Services[0].Offsets, "[{1 1} {1 1}]")
	want(t, "Waybill", handled(l.waybill.Services[0]), "A1 B1 A2 B2 A1 B1")
	want(t, "records", byState(l.waybill.Services[0].Messages), "delivered A1 B1; ready A2 B2")
}

func TestLateService(t *testing.T) {
	l := after(t, "late-service", 3)
	want(t, "the new queue", byState(l.queue.Services[1].Messages), "ready A3 B3")
	want(t, "the new group's lag", l.log.Services[1].Backlog, "6")
	want(t, "the new subscription's backlog", l.waybill.Services[1].Backlog, "6")

	l = after(t, "late-service", 4)
	want(t, "queue", handled(l.queue.Services[1]), "A3 B3")
	want(t, "log", handled(l.log.Services[1]), "A1 B1 A2 B2")
	want(t, "offsets and lags", l.log.Services[1].Offsets, "[{2 1} {2 1}]")
	want(t, "copies", []int{l.queue.Copies, l.log.Copies, l.waybill.Copies}, "[8 6 6]")
	want(t, "missed", []int{l.queue.Missed(), l.log.Missed(), l.waybill.Missed()}, "[4 0 0]")
}

func TestCompetingWorkers(t *testing.T) {
	l := after(t, "competing-workers", 2)
	want(t, "the queue's workers", holding(l.queue.Services[0]), "[A1 A2]")
	want(t, "the log's workers", holding(l.log.Services[0]), "[A1 B1]")
	want(t, "Waybill's workers", holding(l.waybill.Services[0]), "[A1 B1]")

	l = after(t, "competing-workers", 4)
	want(t, "queue", handled(l.queue.Services[0]), "A2 B1 A1 B2")
	want(t, "log", handled(l.log.Services[0]), "B1 B2 A1 A2")
	want(t, "Waybill", handled(l.waybill.Services[0]), "B1 B2 A1 A2")
	want(t, "order kept", []bool{l.queue.OrderKept(), l.log.OrderKept(), l.waybill.OrderKept()}, "[false true true]")
}

func TestThirdWorker(t *testing.T) {
	l := after(t, "third-worker", 3)
	want(t, "the queue's workers", shares(l.queue.Services[0]), "[2 2 2]")
	want(t, "the log's workers", shares(l.log.Services[0]), "[2 2 0]")
	want(t, "Waybill's workers", shares(l.waybill.Services[0]), "[2 2 0]")
	want(t, "backlogs", backlogs(l), "[0 2 2]")
}

func TestThirdCustomer(t *testing.T) {
	want(t, "Waybill's workers", holding(after(t, "third-customer", 2).waybill.Services[0]), "[A1 B1 C1]")

	l := after(t, "third-customer", 3)
	want(t, "the log's workers", shares(l.log.Services[0]), "[2 2 0]")
	want(t, "Waybill's workers", shares(l.waybill.Services[0]), "[2 2 2]")
	want(t, "Waybill", handled(l.waybill.Services[0]), "A1 B1 C1 A2 B2 C2")
	want(t, "backlogs", backlogs(l), "[0 2 0]")
}

func backlogs(l lanes) (counts []int) {
	for _, lane := range l.all() {
		counts = append(counts, lane.Services[0].Backlog)
	}
	return counts
}

func TestRetention(t *testing.T) {
	l := after(t, "retention", 2)
	want(t, "log", handled(l.log.Services[0]), "A1 B1")
	want(t, "partition 0", byState(l.log.Partitions[0].Cells), "expired A1 A2; kept A3 A4")
	want(t, "missed", []int{l.queue.Missed(), l.log.Missed(), l.waybill.Missed()}, "[0 2 0]")
	want(t, "backlogs", backlogs(l), "[6 4 6]")
	want(t, "Waybill's log", byState(l.waybill.Partitions[0].Cells), "expired A1 B1; pinned A2 B2; kept A3 B3 A4 B4")

	l = after(t, "retention", 3)
	want(t, "queue", handled(l.queue.Services[0]), "A1 A2 B1 B2 A3 B3 A4 B4")
	want(t, "log", handled(l.log.Services[0]), "A1 B1 A3 B3 A4 B4")
	want(t, "Waybill", handled(l.waybill.Services[0]), "A1 B1 A2 B2 A3 B3 A4 B4")
	want(t, "missed by the log", l.log.Missed(), "2")
}

func TestCrashBeforeTheAck(t *testing.T) {
	l := after(t, "crash", 2)
	want(t, "queue", l.queue.Services[0].Messages[0], "{A1 ready 1}")
	want(t, "offsets and lags", l.log.Services[0].Offsets, "[{0 2} {1 1}]")

	l = after(t, "crash", 3)
	want(t, "backlogs", backlogs(l), "[0 0 0]")
	want(t, "queue", l.queue.Services[0].Messages[0], "{A1 deleted 2}")
	want(t, "record", l.waybill.Services[0].Messages[0], "{A1 delivered 2}")
	for _, lane := range l.all() {
		want(t, fmt.Sprint("times that ", lane.Kind, " handled A1"), strings.Count(handled(lane.Services[0]), "A1"), "2")
		want(t, fmt.Sprint("repeats in ", lane.Kind), lane.Repeats(), "1")
	}
}

func TestPoison(t *testing.T) {
	l := after(t, "poison", 2)
	want(t, "the queue's A1", l.queue.Services[0].Messages[0], "{A1 unacked 7}")
	want(t, "queue", handled(l.queue.Services[0]), "A2 B1 B2 C1 C2")
	want(t, "offsets and lags", l.log.Services[0].Offsets, "[{0 4} {2 0}]")
	want(t, "records", byState(l.waybill.Services[0].Messages), "delivered B1 B2 C1 C2; dead A1; held A2")

	l = after(t, "poison", 3)
	want(t, "backlogs", backlogs(l), "[0 0 0]")
	want(t, "order kept", []bool{l.queue.OrderKept(), l.log.OrderKept(), l.waybill.OrderKept()}, "[false true true]")
}
