package bridge

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/event"
)

// feeder adds batches of one message, which has no dedup key and is its own checkpoint.
type feeder struct {
	*rig
	session
	feed   *Feed
	stored []string
}

func newFeeder(r *rig) *feeder {
	s := r.start("in")
	return &feeder{rig: r, session: s, feed: s.Feed()}
}

func (f *feeder) add(body string) {
	f.check(f.feed.Add(f.ctx, Batch{
		Messages: []Message{{Event: event.Event{Body: []byte(body)}}},
		Reached:  func(int, int) []Checkpoint { return []Checkpoint{{"0", []byte(body)}} },
		Stored:   func() { f.stored = append(f.stored, body) },
	}))
}

// hooked calls a function once a step has been begun.
type hooked struct {
	publisher
	begun func(broker.Step)
}

func (h hooked) Begin(ctx context.Context, step broker.Step) ([]broker.Placement, *commit.Commit, error) {
	defer h.begun(step)
	return h.publisher.Begin(ctx, step)
}

func TestAFeedKeepsItsOrderThroughAFailedCommit(t *testing.T) {
	const shared, behind, afterReload = "shares the commit", "is begun behind it", "is begun after the reload"
	for _, third := range []string{shared, behind, afterReload} {
		for _, committed := range []bool{false, true} {
			t.Run(fmt.Sprint("the next batch ", third, ", committed=", committed), func(t *testing.T) {
				t.Parallel()
				// The store stalls on one commit, so that the third batch comes when the case wants it.
				stalled, resume := make(chan struct{}), make(chan struct{})
				stall := &fault{word: "second", committed: committed, stallAt: "second", stall: sync.OnceFunc(func() { close(stalled); <-resume })}
				if third == shared {
					stall.stallAt = "elsewhere"
				}
				f := newFeeder(newFaultyRig(t, stall))
				release := sync.OnceFunc(func() { close(resume) })
				f.Sink.ns = hooked{f.Sink.ns, func(step broker.Step) {
					if string(step.Publications[0].Events[0].Body) == "third" {
						release()
					}
				}}
				f.add("first")
				f.check(f.feed.Flush(f.ctx))
				if third == shared {
					_, _, err := f.ns.Begin(f.ctx, broker.Step{Documents: []documents.Document{{Kind: "test", Name: "a", Value: []byte("elsewhere")}}})
					f.check(err)
					<-stalled
				}
				f.add("second")
				if <-stalled; third == afterReload {
					release()
					<-f.feed.pending.begun.Done()
					for f.ns.Documents.Put(f.ctx, documents.Document{Kind: "test", Name: "a", Value: []byte("b")}) != nil {
						time.Sleep(time.Millisecond)
					}
				}
				f.add("third")
				f.add("fourth")
				f.check(f.feed.Flush(f.ctx))

				const want = "first second third fourth"
				if got := bytes.Join(f.received("all"), []byte(" ")); string(got) != want || strings.Join(f.stored, " ") != want || !stall.struck.Load() {
					t.Errorf("the topic has %q, the reader was told of %q, and that the fault struck is %v", got, f.stored, stall.struck.Load())
				}
				if at, status := sure(f.Checkpoint(f.ctx, "0")), f.Sink.Status(); string(at) != "fourth" || status.Published != 4 || status.State != Running {
					t.Errorf("the checkpoint is %q, and the status %+v", at, status)
				}
			})
		}
	}
}

func TestEqualRecordsThatATopicRefusesAreEachSetAsideWithTheirOffsets(t *testing.T) {
	r := newRig(t, broker.Options{})
	sure(r.ns.Topics.Put(t.Context(), "orders", func(topic *catalog.Topic, _ bool) error { topic.Compact = true; return nil }))
	s := r.start("in")
	keyless := func(offset int64) Message {
		return Message{Position: "t partition 0", Offset: &offset, Event: event.Event{Body: []byte("same")}}
	}
	r.check(s.Feed().Add(s.ctx, Batch{Messages: []Message{keyless(7), keyless(8)}, Reached: func(int, int) []Checkpoint { return nil }, Stored: func() {}}))
	if got := s.Status().SetAside; got.Count != 2 || got.Position != "t partition 0 offset 8" {
		t.Errorf("got %+v", got)
	}
}
