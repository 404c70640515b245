package sqs

import (
	"context"
	"encoding/json"
	"fmt"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

// historyKind is the kind of the documents that hold move tasks: one for each source queue, by its ID.
const historyKind = "sqs.moves"

type taskStatus string

const (
	taskRunning    taskStatus = "RUNNING"
	taskCompleted  taskStatus = "COMPLETED"
	taskCancelling taskStatus = "CANCELLING"
	taskCancelled  taskStatus = "CANCELLED"
	taskFailed     taskStatus = "FAILED"
)

// moveHistory is a queue's latest tasks, newest first. Only the first can be active. Its JSON is stored.
type moveHistory struct {
	Queue string     `json:"queue"`
	Tasks []moveTask `json:"tasks"`
}

type moveTask struct {
	Handle string     `json:"handle"`
	Status taskStatus `json:"status"`
	// Destination, if empty, is each message's origin.
	Destination string `json:"destination,omitempty"`
	PerSecond   int    `json:"per_second,omitempty"`
	// ToMove is fixed at the start, or a task would chase messages that keep failing and coming back.
	ToMove        int64  `json:"to_move"`
	Moved         int64  `json:"moved"`
	FailureReason string `json:"failure_reason,omitempty"`
	// StartedAt is in Unix milliseconds.
	StartedAt int64 `json:"started_at"`
}

func (h *moveHistory) active() *moveTask {
	if len(h.Tasks) > 0 && (h.Tasks[0].Status == taskRunning || h.Tasks[0].Status == taskCancelling) {
		return &h.Tasks[0]
	}
	return nil
}

func historyName(queueID uint32) string { return decimal(int64(queueID)) }

func (m *mover) load(ctx context.Context, queueID uint32) (history moveHistory, err error) {
	stored, err := m.ns.Documents.Get(ctx, historyKind, historyName(queueID))
	if err != nil || stored == nil {
		return history, err
	}
	if err := json.Unmarshal(stored, &history); err != nil {
		return history, fmt.Errorf("%w: move tasks of queue %d: %w", errs.ErrDamaged, queueID, err)
	}
	return history, nil
}

// update changes a history, and stores it unless edit fails. One with no tasks is removed.
func (m *mover) update(ctx context.Context, queueID uint32, edit func(*moveHistory) error) error {
	m.editing.Lock()
	defer m.editing.Unlock()
	history, err := m.load(ctx, queueID)
	if err != nil {
		return err
	}
	if err := edit(&history); err != nil {
		return err
	}
	document := documents.Document{Kind: historyKind, Name: historyName(queueID)}
	if len(history.Tasks) > 0 {
		if document.Value, err = json.Marshal(history); err != nil {
			return err
		}
	}
	// The lock must outlast the commit even if the caller leaves, or the next edit could read the old value.
	return m.ns.Documents.Put(context.WithoutCancel(ctx), document)
}
