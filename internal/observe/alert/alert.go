// Package alert decides when an operator should be told something, remembers what it has told
// them, and tells them through a topic and Alertmanager.
package alert

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
)

// Topic is the system topic. It exists in every watched namespace, and gets one event when an
// alert fires and one when it resolves. Those have the origin event.Server. Publishers may
// write to it too, so the server never reads it: what is firing is in the records.
const Topic = admin.AlertsTopic

// The kinds that this package raises. A Check may add others.
const (
	OldestPendingAge = "oldest_pending_age"
	DeadLetters      = "dead_letters"
	Duplicates       = "duplicates"
	BreakerOpen      = "breaker_open"
	EndpointGone     = "endpoint_gone"
	KeyBlocked       = "key_blocked"
	AllFailing       = "all_failing"
	NoConsumer       = "no_consumer"
	LowDisk          = "low_disk"

	BacklogUnreadable = "backlog_unreadable"
)

// Severity is how soon someone should look.
type Severity string

// The severities, loudest first.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
	Info     Severity = "info"
)

var loudestFirst = []Severity{Critical, Warning, Info}

// Alert is something wrong. Kind, Subscription and Subject together identify it in its namespace.
type Alert struct {
	Kind         string `json:"kind"`
	Subscription string `json:"subscription,omitempty"`
	// Subject names what is wrong if that is no subscription, such as a group or a source.
	Subject  string   `json:"subject,omitempty"`
	Severity Severity `json:"severity"`
	// Since is when the trouble began.
	Since time.Time `json:"since"`
	// Detail is a sentence for a person. It is kept up to date while the alert fires.
	Detail string `json:"detail"`
}

// VisibleTo reports whether the user may view what the alert is about. The first word of its kind
// says what its subject is; one that no grant can name, such as a source or the disk, needs the role.
func (a *Alert) VisibleTo(u *auth.User) bool {
	if a.Subscription != "" {
		return u.May(auth.View, auth.Subscription, a.Subscription)
	}
	word, _, _ := strings.Cut(a.Kind, "_")
	return u.May(auth.View, subjectKinds[word], a.Subject)
}

var subjectKinds = map[string]auth.Kind{"compaction": auth.Topic, "group": auth.Group, "transaction": auth.Group}

// key cannot be the same for two alerts, because names hold no control characters.
func (a *Alert) key() string { return a.Kind + "\x1f" + a.Subscription + "\x1f" + a.Subject }

// Condition is an alert that holds right now. A zero Since means when it was first reported.
type Condition struct {
	Alert
	// For is how long it must have held before it fires.
	For time.Duration
	// Relearn is how long its check may need to see it again after a restart. Until then it
	// keeps firing, so that a restart does not resolve it and fire it a second time.
	Relearn time.Duration

	oldDeadLetters []int64
}

// Check lists the conditions that hold in a namespace. It is called every few seconds for each
// namespace, concurrently for different ones, so it must be cheap when there is nothing to say.
// An alert resolves once its check stops listing it; nothing resolves while a check fails.
type Check func(ctx context.Context, ns *broker.Namespace) ([]Condition, error)

// Firing lists a namespace's alerts, loudest and then oldest first. It reads the store, so it
// needs nothing but the namespace.
func Firing(ctx context.Context, ns *broker.Namespace) ([]Alert, error) {
	records, err := loadRecords(ctx, ns)
	if err != nil {
		return nil, err
	}
	firing := lists.Filter(records, func(r *record) bool { return !r.resolved() })
	alerts := lists.Map(firing, func(r *record) Alert { return r.Alert })
	slices.SortStableFunc(alerts, func(a, b Alert) int {
		return cmp.Or(
			cmp.Compare(slices.Index(loudestFirst, a.Severity), slices.Index(loudestFirst, b.Severity)),
			a.Since.Compare(b.Since))
	})
	return alerts, nil
}
