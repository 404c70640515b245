package erasure

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"waybill/client"
	"waybill/internal/admin/origins"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

// No name holds anything of the key, because a store keeps names in places that a scrub does not reach.
const (
	documentKind  = "erasure"
	runningPrefix = "running/"
	donePrefix    = "done/"
	secretName    = "secret"
)

// Job is one erasure. Its Key is nil once the steps that need it are over.
type Job struct {
	log.Erasure
	ID, Digest string
	// Count is of the events at the request, and Discarded of the deliveries given up so far.
	Count, Discarded int64
	// Step names the one under way.
	Step              string
	StartedAt, DoneAt time.Time

	// failure is that of its latest step.
	failure error
}

type storedJob struct {
	ID        string    `json:"id"`
	Digest    string    `json:"digest"`
	Key       []byte    `json:"key,omitempty"`
	Topics    []string  `json:"topics,omitempty"`
	Before    uint64    `json:"before"`
	Also      []string  `json:"also,omitempty"`
	Count     int64     `json:"count"`
	Discarded int64     `json:"discarded"`
	Step      string    `json:"step,omitempty"`
	StartedAt time.Time `json:"started_at"`
	DoneAt    time.Time `json:"done_at,omitzero"`
}

func (j *Job) document() documents.Document {
	s := storedJob{j.ID, j.Digest, j.Key, j.Topics, j.Before, nil, j.Count, j.Discarded, j.Step, j.StartedAt, j.DoneAt}
	for _, id := range j.Also {
		s.Also = append(s.Also, id.String())
	}
	value, _ := json.Marshal(s) // It has only plain values.
	if !j.DoneAt.IsZero() {
		return documents.Document{Kind: documentKind, Name: donePrefix + j.ID, Value: value}
	}
	return documents.Document{Kind: documentKind, Name: runningPrefix + j.ID, Value: value}
}

func decodeJob(name string, value []byte) (*Job, error) {
	var s storedJob
	err := json.Unmarshal(value, &s)
	j := &Job{
		log.Erasure{Key: s.Key, Topics: s.Topics, Before: s.Before, Also: make([]event.ID, len(s.Also))},
		s.ID, s.Digest, s.Count, s.Discarded, s.Step, s.StartedAt, s.DoneAt, nil,
	}
	for i := 0; i < len(s.Also) && err == nil; i++ {
		j.Also[i], err = event.ParseID(s.Also[i])
	}
	if err != nil || s.ID == "" {
		return nil, errs.Damaged("the erasure %s is malformed", name)
	}
	return j, nil
}

func (j *Job) save(ctx context.Context, ns *broker.Namespace) error {
	if j.DoneAt.IsZero() {
		return ns.Documents.Put(ctx, j.document())
	}
	return ns.Documents.Put(ctx, j.document(), documents.Document{Kind: documentKind, Name: runningPrefix + j.ID})
}

func (j *Job) shown() client.Erasure {
	shown := client.Erasure{
		ID: j.ID, State: client.ErasureRunning, Count: j.Count, Discarded: j.Discarded, Digest: j.Digest, Topics: j.Topics,
		Step: j.Step, StartedAt: j.StartedAt, DoneAt: j.DoneAt,
	}
	if !j.DoneAt.IsZero() {
		shown.State = client.ErasureDone
	}
	return shown
}

// board is what a namespace's requests and its worker share.
type board struct {
	made         sync.Once
	wake         chan struct{}
	makingSecret sync.Mutex
	// problems holds, by id, why a job's last try failed.
	problems sync.Map
	origins  atomic.Pointer[origins.Registry]
}

func boardOf(ns *broker.Namespace) *board {
	b := broker.Shared[board](ns)
	b.made.Do(func() { b.wake = make(chan struct{}, 1) })
	return b
}
