package bridge

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/event"
	"waybill/internal/store"
)

// faultyStore fails the first commit that holds a word, before or after making it.
type faultyStore struct {
	store.Store
	*fault
}

type fault struct {
	word      string
	committed bool
	struck    atomic.Bool
	// stall, if set, is called before each commit that holds stallAt.
	stallAt string
	stall   func()
}

func (s faultyStore) Commit(ctx context.Context, batch *store.Batch) error {
	for _, w := range batch.Writes {
		if s.stall != nil && bytes.Contains(w.Value, []byte(s.stallAt)) {
			s.stall()
		}
		if bytes.Contains(w.Value, []byte(s.word)) && !s.struck.Swap(true) {
			if s.committed {
				return errors.Join(errors.New("the answer was lost"), s.Store.Commit(ctx, batch))
			}
			return errors.New("the commit was lost")
		}
	}
	return s.Store.Commit(ctx, batch)
}

func newFaultyRig(t *testing.T, f *fault) *rig {
	open := brokertest.OpenDB(t, vfs.NewMem()).Opener("default")
	ns := sure(broker.Open(t.Context(), "default", func(ctx context.Context) (store.Store, error) {
		s, err := open(ctx)
		return faultyStore{s, f}, err
	}, broker.Options{}))
	t.Cleanup(func() { _ = ns.Close() })
	return newRigOn(t, ns)
}

func TestMessagesAreHeldThroughAFailedCommitAndStoredOnce(t *testing.T) {
	for name, f := range map[string]*fault{
		"the events' commit is lost": {word: "second"}, "its answer is lost": {word: "second", committed: true},
		"the tally's commit is lost": {word: `"count":1`}, "the tally's answer is lost": {word: `"count":1`, committed: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFaultyRig(t, f)
			s := r.start("in")

			withNoID := func(body string) Message { return Message{Event: event.Event{Body: []byte(body)}} }
			r.check(s.Store(s.ctx, []Message{withNoID("first")}))
			r.check(s.Store(s.ctx, []Message{withNoID("second"), {Unfit: errors.New("unfit")}, withNoID("third")}))
			if got := bytes.Join(r.received("all"), []byte(" ")); string(got) != "first second third" || !f.struck.Load() {
				t.Errorf("the topic has %q, and that the fault struck is %v", got, f.struck.Load())
			}
			if got := s.Status(); got.State != Running || got.Published != 3 || got.SetAside.Count != 1 {
				t.Errorf("got %+v", got)
			}
		})
	}
}
