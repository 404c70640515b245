package workload

import (
	"context"
	"fmt"
	"sync/atomic"

	"waybill/client"
	"waybill/interop/history"
)

// People are published in cohorts, whose events share their chunks. The first of a cohort may be erased, and the others
// must then stay. Their worker makes dead letters that are redriven only in the end, so an erasure has records to discard.
const (
	peopleTopic = "people"
	peopleQueue = "mailing"

	cohortSize       = 4
	batchesPerCohort = 3
)

// erasures is the state of that part.
type erasures struct {
	// cohorts counts those that get no more events, and taken those that are past being erased.
	cohorts atomic.Int64
	taken   int64
	running atomic.Int64
	// discarded is what the finished ones say of themselves.
	discarded atomic.Int64
}

func person(cohort int64, i int) string { return fmt.Sprintf("person%d-%d", cohort, i) }

// TraceOf is in the body of each event of a key, and nowhere else.
func TraceOf(key string) []byte { return []byte(key + "/") }

func (l *Load) startErasure() {
	l.declareTopic(peopleTopic, nil)
	l.declareQueue(peopleQueue, peopleTopic, nil)
	confirmed := l.counter("people")
	l.producers.Go(func() {
		for n := 0; l.restLonger(l.producing); n++ {
			var batch []parcel
			for i := range cohortSize {
				p := parcel{topic: peopleTopic, key: person(int64(n/batchesPerCohort), i), readers: []string{peopleQueue, finalReader}}
				batch = append(batch, p.numbered(n+i))
			}
			if l.sendBatch("people", batch) == history.Done {
				l.erasures.cohorts.Store(confirmed.Add(1) / batchesPerCohort)
			}
		}
	})
	l.consumers.Go(func() { l.workHTTP(peopleQueue) })
	l.AwaitConfirms(batchesPerCohort, "people")
	l.logs, l.redriven, l.drains = append(l.logs, peopleTopic), append(l.redriven, peopleQueue), append(l.drains, l.ErasuresDone)
	l.closings = append(l.closings, func(context.Context) {
		l.Counts.Reached(len(l.Erased()), "erasures done")
		l.Counts.Reached(int(l.erasures.discarded.Load()), "records discarded by erasures")
	})
}

// Erase begins to erase the latest key that gets no more events, if that is a new one. It returns at once.
func (l *Load) Erase() {
	cohorts := l.erasures.cohorts.Load()
	if cohorts == l.erasures.taken {
		return
	}
	l.erasures.taken = cohorts
	erasure := l.BeginErasure(person(cohorts-1, 0))
	l.erasures.running.Add(1)
	l.consumers.Go(func() {
		defer l.erasures.running.Add(-1)
		for job := (client.Erasure{}); l.consuming.Err() == nil; l.rest(l.consuming) {
			if job.ID == "" {
				job, _ = l.http.Erase(l.consuming, client.ErasureRequest{Key: erasure.Key}) // It has no id after an error.
			} else if now, err := l.http.Erasure(l.consuming, job.ID); err == nil && now.State == "done" {
				l.End(&erasure.Span, history.Done)
				l.erasures.discarded.Add(now.Discarded)
				return
			}
		}
	})
}

// ErasuresDone gives an error while an erasure is running.
func (l *Load) ErasuresDone() error {
	if running := l.erasures.running.Load(); running > 0 {
		return fmt.Errorf("%d erasures are not done", running)
	}
	return nil
}
