// Package damage remembers what a namespace has lost to damaged storage.
package damage

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

const (
	documentKind = "damage"
	// Recent is how long a loss is news.
	Recent = 24 * time.Hour
)

// Loss is one range of events, records or other rows.
type Loss struct {
	At time.Time `json:"at,omitzero"`
	// Subscription is set for its records, and for the events that were sent straight to it.
	Topic        string `json:"topic,omitempty"`
	Subscription string `json:"subscription,omitempty"`
	// Offsets is set if events are lost.
	Offsets *Offsets `json:"offsets,omitempty"`
	// Detail is a sentence or two for a person.
	Detail string `json:"detail"`
}

// Offsets is a partition's offsets from First to Last, both included.
type Offsets struct {
	Partition int32 `json:"partition"`
	First     int64 `json:"first"`
	Last      int64 `json:"last"`
}

// Register is the recent losses of one load of a namespace. Its methods need the namespace's lock, once others know of it.
type Register struct {
	losses []Loss
	// stuck is not stored, since a salvaged copy would inherit it.
	stuck []obstacle
}

// obstacle is damage that is in the way for as long as remains says so.
type obstacle struct {
	Loss
	place   string
	remains func() bool
}

// Load reads the recent losses. Those that cannot be read must not keep a namespace from opening.
func (r *Register) Load(ctx context.Context, commits *commit.Pipeline) error {
	now := commit.TimeOf(commits.Now)
	for _, day := range []time.Time{now.Add(-Recent), now} {
		stored, err := documents.Stored{Rows: commits.Store}.List(ctx, documents.Query{Kind: documentKind, Prefix: dayOf(day)})
		if err != nil && !errors.Is(err, errs.ErrDamaged) {
			return err
		}
		for _, doc := range stored {
			if loss := (Loss{}); json.Unmarshal(doc.Value, &loss) == nil {
				r.losses = append(r.losses, loss)
			}
		}
	}
	slices.SortStableFunc(r.losses, func(a, b Loss) int { return a.At.Compare(b.At) })
	return nil
}

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Add stores a loss in the open commit, which must be the one that gives the data up.
func (r *Register) Add(commits *commit.Pipeline, loss Loss) {
	loss.At = commit.TimeOf(commits.Now)
	value, _ := json.Marshal(loss) // it has only text and numbers
	digest := sha256.Sum256(value)
	documents.Set(commits, []documents.Document{{Kind: documentKind, Name: fmt.Sprintf("%s %x", dayOf(loss.At), digest[:8]), Value: value}})
	r.losses = append(r.losses, loss)
	commits.Logger.Error("stored data is lost", "detail", loss.Detail)
}

// Salvage is the advice for damage that nothing else can remove.
const Salvage = `Stop the server and run "waybill check --salvage".`

// Stuck notes damage that is in the way, in place of any earlier note about the same place.
// remains is called under the lock, and ends the note once the damage is no longer in the way.
func (r *Register) Stuck(commits *commit.Pipeline, place string, loss Loss, remains func() bool) {
	loss.At = commit.TimeOf(commits.Now)
	r.stuck = append(slices.DeleteFunc(r.stuck, func(o obstacle) bool { return o.place == place }), obstacle{loss, place, remains})
}

// Since lists what is stuck, and then the losses from a time on.
func (r *Register) Since(t time.Time) []Loss {
	r.stuck = slices.DeleteFunc(r.stuck, func(o obstacle) bool { return !o.remains() })
	first, _ := slices.BinarySearchFunc(r.losses, t, func(l Loss, t time.Time) int { return l.At.Compare(t) })
	return append(lists.Map(r.stuck, func(o obstacle) Loss { return o.Loss }), r.losses[first:]...)
}
