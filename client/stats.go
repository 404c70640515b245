package client

import (
	"context"
	"net/http"
	"time"
)

// Stats describes a subscription's records.
type Stats struct {
	Pending                 int64   `json:"pending" doc:"Includes in_flight, delayed and in_backoff."`
	InFlight                int64   `json:"in_flight"`
	Delayed                 int64   `json:"delayed"`
	InBackoff               int64   `json:"in_backoff"`
	Delivered               int64   `json:"delivered" doc:"A total, which only rises."`
	DeadLettered            int64   `json:"dead_lettered" doc:"The dead letters held now."`
	OldestPendingAgeSeconds float64 `json:"oldest_pending_age_seconds"`
	ObjectiveSeconds        float64 `json:"objective_seconds,omitempty"`
	Late                    bool    `json:"late,omitempty" doc:"The oldest pending record is older than the objective."`

	Discarded         int64 `json:"discarded"`
	Forwarded         int64 `json:"forwarded"`
	Duplicates        int64 `json:"duplicates" doc:"Repeats that receivers reported suppressing."`
	Attempts          int64 `json:"attempts"`
	Retries           int64 `json:"retries" doc:"Attempts that followed a failure."`
	DeadLetteredTotal int64 `json:"dead_lettered_total"`
	Unkeyed           int64 `json:"unkeyed,omitempty" doc:"Events that an ordered subscription took without its order_by field."`

	FilterFailures map[string]int64 `json:"filter_failures,omitempty" doc:"Events on which a binding's filter failed, by reason, since the server started."`

	LeadingClass   Class           `json:"leading_class,omitempty" doc:"The commonest last failure among pending records, or else among dead letters. The diagnosis's class says what fails now."`
	PendingByClass map[Class]int64 `json:"pending_by_class,omitempty"`
	DeadByClass    map[Class]int64 `json:"dead_by_class,omitempty"`
	Failures       map[Class]int64 `json:"failures,omitempty" doc:"All failed attempts, by class."`

	Paused          bool      `json:"paused"`
	PausedAt        time.Time `json:"paused_at,omitzero"`
	PausedClasses   []Class   `json:"paused_classes,omitempty"`
	Gone            bool      `json:"gone,omitempty" doc:"The endpoint's 410 paused the subscription."`
	BreakerOpenedAt time.Time `json:"breaker_opened_at,omitzero"`
	CatchingUp      bool      `json:"catching_up,omitempty" doc:"A replay or a late start is still reading the log."`
	Consumers       int       `json:"consumers" doc:"Attached AMQP consumers."`
	Receivers       int       `json:"receivers" doc:"Receives that are waiting."`
}

// Status is the state of a whole namespace.
type Status struct {
	Namespace     string               `json:"namespace"`
	Time          time.Time            `json:"time" doc:"The server's clock."`
	DiskShort     bool                 `json:"disk_short" doc:"Publishes are being refused for lack of disk."`
	Subscriptions []SubscriptionStatus `json:"subscriptions" doc:"Those past their objective first, then the oldest."`
	Quotas        []QuotaUse           `json:"quotas,omitempty" doc:"Those that are set."`

	NoOutbound bool          `json:"no_outbound,omitempty" doc:"The server makes no pushes, reads no sources, and sends no alerts, traces or archive writes."`
	Backup     *BackupStatus `json:"backup,omitempty" doc:"Present while the server's data directory is backed up to an archive."`
}

// BackupStatus is how a server's continuous backup stands.
type BackupStatus struct {
	LagSeconds float64   `json:"lag_seconds" doc:"The age of the oldest commit that a restore would miss."`
	Oldest     time.Time `json:"oldest,omitzero" doc:"When the oldest snapshot that is kept was begun."`
	Failing    bool      `json:"failing" doc:"Some of its work is being tried again."`
}

// SubscriptionStatus is one subscription's line of a Status.
type SubscriptionStatus struct {
	Name string `json:"name"`
	Stats
	State    Condition `json:"state,omitempty" enum:"ok,recovering,behind,failing,blocked,paused" doc:"This and the next two are the diagnosis's."`
	Class    Class     `json:"class,omitempty"`
	Summary  string    `json:"summary,omitempty"`
	Warnings []string  `json:"warnings,omitempty" doc:"Says so if events lacked the header or type that it orders by."`
}

// Backlog breaks down a subscription's pending records.
type Backlog struct {
	TakenAt      time.Time        `json:"taken_at,omitzero" doc:"When the count began. Absent, with nothing counted, if a quick call came before the first count had finished."`
	Reused       bool             `json:"reused,omitempty" doc:"The count began before this call, as that of a large backlog may."`
	ByAge        []Bucket         `json:"by_age"`
	ByAttempts   []Bucket         `json:"by_attempts"`
	ByWait       map[string]int64 `json:"by_wait"`
	ByClass      map[Class]int64  `json:"by_class" doc:"By last failure; those that have not failed are left out."`
	BeyondWindow int64            `json:"beyond_window" doc:"Always 0: every pending record is counted."`
	BlockedKeys  []BlockedKey     `json:"blocked_keys" doc:"The keys with the most records behind a failure."`
	Groups       []FairGroup      `json:"groups,omitempty" doc:"With fair_by, the groups with the most pending records."`
}

// FairGroup is the pending records that share a value of the subscription's FairBy field.
type FairGroup struct {
	Name       string `json:"name" doc:"Empty for the records that lacked the field, or were made under another fair_by."`
	NameBase64 []byte `json:"name_base64,omitempty" doc:"Stands in for a name that is not UTF-8."`
	Pending    int64  `json:"pending" doc:"Includes in_flight."`
	InFlight   int64  `json:"in_flight"`
}

// Bucket counts the records above the previous bucket's bound, up to its own.
type Bucket struct {
	UpTo  string `json:"up_to,omitempty" doc:"The last bucket has no bound."`
	Count int64  `json:"count"`
}

// BlockedKey is a record and the number that wait behind it.
type BlockedKey struct {
	Head    Record `json:"head"`
	Waiting int64  `json:"waiting"`
}

// Status returns the stats of every subscription, worst first.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Backlog says why a subscription's pending records are waiting.
func (c *Client) Backlog(ctx context.Context, subscription string) (Backlog, error) {
	return call[Backlog](ctx, c, http.MethodGet, subscriptionPath(subscription, "backlog"), nil)
}

// QuickBacklog is Backlog, but does not wait for a long count. It gives the one before, or else a zero TakenAt.
func (c *Client) QuickBacklog(ctx context.Context, subscription string) (Backlog, error) {
	return call[Backlog](ctx, c, http.MethodGet, subscriptionPath(subscription, "backlog")+"?quick=true", nil)
}
