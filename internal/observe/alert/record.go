package alert

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

const documentKind = "alert"

// record is the stored state of an alert that has fired.
//
// A change is stored before it is announced, and the announcement's dedup key comes from the
// stored record. So a crash at any point leaves the event to be published later, and only once.
type record struct {
	Alert
	FiredAt    time.Time     `json:"fired_at"`
	ResolvedAt time.Time     `json:"resolved_at,omitzero"`
	Relearn    time.Duration `json:"relearn,omitempty"`
	// OldDeadLetters counts by class those that an alert about dead letters is not about.
	OldDeadLetters []int64 `json:"old_dead_letters,omitempty"`
	// Nonce never leaves the store. A record stored by an earlier version has none.
	Nonce string `json:"nonce,omitempty"`
	// Announced is set once the firing is on the topic. A record goes when its resolving is.
	Announced bool `json:"announced,omitempty"`
	// Was is the alert under its former severity, until its resolving has been announced with this firing.
	Was *record `json:"was,omitempty"`

	// keepUntil is when it resolves unless a check reports it again.
	keepUntil time.Time
	// reworded is set while the stored text is out of date, which can wait.
	unsaved, reworded bool
}

func (r *record) resolved() bool { return !r.ResolvedAt.IsZero() }

// changeSeverity has the alert announced again, since pagers choose by the severity.
func (r *record) changeSeverity(to Severity, now time.Time) {
	if r.Announced {
		r.Was = &record{Alert: r.Alert, FiredAt: r.FiredAt, ResolvedAt: now, Nonce: r.Nonce}
	}
	r.Severity, r.Nonce, r.Announced, r.unsaved = to, rand.Text(), false, true
}

// name has a fixed length, which a subject does not.
func (r *record) name() string {
	digest := sha256.Sum256([]byte(r.key()))
	return fmt.Sprintf("%x", digest[:16])
}

func (r *record) document() (documents.Document, error) {
	value, err := json.Marshal(r)
	return documents.Document{Kind: documentKind, Name: r.name(), Value: value}, err
}

func loadRecords(ctx context.Context, ns *broker.Namespace) ([]*record, error) {
	documents, err := ns.Documents.List(ctx, documents.Query{Kind: documentKind})
	if err != nil {
		return nil, fmt.Errorf("read alerts: %w", err)
	}
	records := make([]*record, len(documents))
	for i, d := range documents {
		records[i] = new(record)
		if err := json.Unmarshal(d.Value, records[i]); err != nil {
			return nil, fmt.Errorf("%w: alert %s: %w", errs.ErrDamaged, d.Name, err)
		}
	}
	return records, nil
}

// The statuses of a Notice.
const (
	StatusFiring   = "firing"
	StatusResolved = "resolved"
)

// Notice is the body of an event on Topic, whose type is alert.STATUS.SEVERITY.KIND.
type Notice struct {
	Status    string `json:"status"`
	Namespace string `json:"namespace"`
	Alert
	ResolvedAt time.Time `json:"resolved_at,omitzero"`
	// Text is the whole notice in one line, under the name that chat webhooks look for.
	Text string `json:"text"`
}

func (r *record) event(namespace, status string) (event.Event, error) {
	notice := Notice{Status: status, Namespace: namespace, Alert: r.Alert, Text: "[" + string(r.Severity) + "] " + r.Detail}
	if status == StatusResolved {
		notice.ResolvedAt, notice.Text = r.ResolvedAt, "[resolved] It was: "+r.Detail
	}
	body, err := json.Marshal(notice)
	return event.Event{
		// The key keeps an alert's resolving behind its firing.
		Key:         []byte(r.Kind + ":" + r.Subscription + r.Subject),
		Type:        "alert." + status + "." + string(r.Severity) + "." + r.Kind,
		Version:     "1",
		ContentType: "application/json",
		Body:        body,
		DedupKey:    r.dedupKey(status),
		Origin:      event.Server,
	}, err
}

// dedupKey cannot be guessed, even from the other status's. A publisher who used it first would
// have the server's own event dropped as a repeat.
func (r *record) dedupKey(status string) string {
	if r.Nonce == "" {
		return r.name() + ":" + strconv.FormatInt(r.FiredAt.UnixMilli(), 10) + ":" + status
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(r.Nonce+status)))
}
