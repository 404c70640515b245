package pebble

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// scheduler lets the engine run one compaction at a time, and none before start. With its own scheduler
// the engine begins one while it opens, and waits for it, which can take a large store many seconds.
type scheduler struct {
	engine                pebble.DBForCompaction
	wanted, done, stopped chan struct{}
	granting              sync.WaitGroup
}

func newScheduler() *scheduler {
	return &scheduler{wanted: make(chan struct{}, 1), done: make(chan struct{}, 1), stopped: make(chan struct{})}
}

func (s *scheduler) start() {
	s.granting.Go(func() {
		for s.await(s.wanted) {
			for s.engine.Schedule(s) {
				if !s.await(s.done) {
					return
				}
			}
		}
	})
}

func (s *scheduler) await(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-s.stopped:
		return false
	}
}

// TrySchedule always refuses, which has the engine keep the compaction until Schedule is called.
func (s *scheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	select {
	case s.wanted <- struct{}{}:
	default:
	}
	return false, nil
}

func (s *scheduler) Register(_ int, engine pebble.DBForCompaction) { s.engine = engine }

func (s *scheduler) Unregister() {
	close(s.stopped)
	s.granting.Wait()
}

func (s *scheduler) Done() { s.done <- struct{}{} }

func (*scheduler) UpdateGetAllowedWithoutPermission()                {}
func (*scheduler) Started()                                          {}
func (*scheduler) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*scheduler) CumulativeStats(pebble.CompactionGrantHandleStats) {}
