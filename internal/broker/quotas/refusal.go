package quotas

import (
	"fmt"
	"time"

	"waybill/internal/broker/errs"
	"waybill/internal/core/quota"
)

// Refusal says that a quota is used up, and that nothing was done.
type Refusal struct {
	Kind  quota.Kind
	Limit int64
	// Wait is how long to leave it before another try.
	Wait time.Duration
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the namespace has reached its quota: %s is %d", r.Kind, r.Limit)
}

// Unwrap is for a door that has no words of its own for a quota. A count of topics or subscriptions
// does not fall by waiting, and the rest may.
func (r *Refusal) Unwrap() error {
	if r.Kind == quota.Topics || r.Kind == quota.Subscriptions {
		return errs.ErrTooLarge
	}
	return errs.ErrUnavailable
}

// Refusals is what one quota has refused or held back since the namespace was opened.
type Refusals struct {
	Count int64
	// Ongoing is set if the latest was within Memory, and the limit has not changed since.
	Ongoing  bool
	latestAt time.Time
}

// Memory is how long a quota counts as refusing after it last did. It outlasts a client's backoff.
const Memory = 30 * time.Second

// refuse needs k.mu. A repeat is a door's next look for a client that is already waiting.
func (k *Keeper) refuse(kind quota.Kind, wait time.Duration, repeat bool) error {
	r := k.refusals[kind]
	if r.latestAt = k.now(); !repeat {
		r.Count++
	}
	k.refusals[kind] = r
	return &Refusal{Kind: kind, Limit: k.Limits()[kind], Wait: wait}
}

// Refusals describes one quota.
func (k *Keeper) Refusals(kind quota.Kind) Refusals {
	k.mu.Lock()
	defer k.mu.Unlock()
	r := k.refusals[kind]
	r.Ongoing = k.now().Sub(r.latestAt) < Memory
	return r
}
