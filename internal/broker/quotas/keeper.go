// Package quotas makes every decision on a namespace's quotas. The engine asks it about each publish, topic
// and subscription. Doors ask it too, so that they can refuse or wait before they read a request.
package quotas

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/core/quota"
)

// recheckAfter is the wait that is advised when there is no telling how long a refusal will last.
const recheckAfter = time.Second

// Keeper is the quotas of one namespace, and lasts through its reloads. Without limits, a question
// costs one atomic load. Its lock comes after the namespace's.
type Keeper struct {
	now func() time.Time
	// limits is nil while there are none. It changes under mu.
	limits atomic.Pointer[quota.Amounts]
	// measuring admits one MeasureStored at a time.
	measuring sync.Mutex

	mu     sync.Mutex
	bucket quota.Bucket
	// stored is the latest measurement, and what has been published since.
	stored   int64
	refusals map[quota.Kind]Refusals
}

// NewKeeper returns one with no limits.
func NewKeeper(now func() time.Time) *Keeper {
	return &Keeper{now: now, refusals: map[quota.Kind]Refusals{}}
}

// Limits holds those that are set. It must not be changed.
func (k *Keeper) Limits() quota.Amounts {
	if limits := k.limits.Load(); limits != nil {
		return *limits
	}
	return nil
}

// Enforce replaces the limits. A new rate starts with no debt.
func (k *Keeper) Enforce(limits quota.Amounts) {
	k.mu.Lock()
	defer k.mu.Unlock()
	was := k.Limits()
	for kind, r := range k.refusals {
		if limits[kind] != was[kind] {
			k.refusals[kind] = Refusals{Count: r.Count}
		}
	}
	if rate := limits[quota.PublishRate]; rate != was[quota.PublishRate] {
		k.bucket = quota.NewBucket(rate, k.now())
	}
	if len(limits) == 0 {
		k.limits.Store(nil)
	} else {
		k.limits.Store(&limits)
	}
}

// LimitsPublishing reports whether there is a quota on the rate or on stored bytes.
func (k *Keeper) LimitsPublishing() bool {
	limits := k.Limits()
	return limits != nil && (limits[quota.PublishRate] > 0 || limits[quota.StoredBytes] > 0)
}

// MayPublish gives the Refusal that a publish of any size would get now.
func (k *Keeper) MayPublish() error {
	_, err := k.Room(false)
	return err
}

// Room is MayPublish with the bytes that would use up what is left, for a door that chooses how much
// to publish at once. repeat says that the client has been counted as refused already.
func (k *Keeper) Room(repeat bool) (bytes int64, _ error) {
	if !k.LimitsPublishing() {
		return math.MaxInt64, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.room(repeat)
}

func (k *Keeper) room(repeat bool) (int64, error) {
	limits, bytes := k.Limits(), int64(math.MaxInt64)
	if most := limits[quota.StoredBytes]; most > 0 {
		if bytes = most - k.stored; bytes <= 0 {
			return 0, k.refuse(quota.StoredBytes, recheckAfter, repeat)
		}
	}
	if limits[quota.PublishRate] > 0 {
		now := k.now()
		if wait := k.bucket.Wait(now); wait > 0 {
			return 0, k.refuse(quota.PublishRate, wait, repeat)
		}
		bytes = min(bytes, int64(min(k.bucket.Level(now), math.MaxInt64/2)))
	}
	return bytes, nil
}

// Charge counts a publish or, unless it has been admitted already, refuses it. A negative size
// gives back the charge of one that failed.
func (k *Keeper) Charge(bytes int64, admitted bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !admitted {
		if _, err := k.room(false); err != nil {
			return err
		}
	}
	if k.stored += bytes; k.Limits()[quota.PublishRate] > 0 {
		k.bucket.Take(k.now(), bytes)
	}
	return nil
}

// MeasureStored replaces the estimate of stored bytes. What is charged meanwhile stays on top.
func (k *Keeper) MeasureStored(measure func() (int64, error)) error {
	k.measuring.Lock()
	defer k.measuring.Unlock()
	k.mu.Lock()
	before := k.stored
	k.mu.Unlock()
	measured, err := measure()
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.stored += measured - before
	}
	return err
}

// MayAdd is for one more topic or subscription, where there are count already.
func (k *Keeper) MayAdd(kind quota.Kind, count int) error {
	if most := k.Limits()[kind]; most == 0 || int64(count) < most {
		return nil
	}
	return k.refuseAnother(kind)
}

// A Client is a connection that can be counted among its namespace's publishers, if they are fewer
// than limit. A limit of zero is none.
type Client interface{ CountAsPublisher(limit int64) bool }

// Connect counts a client against the quota of connections, unless it is counted already.
func (k *Keeper) Connect(c Client) error {
	if c.CountAsPublisher(k.Limits()[quota.Connections]) {
		return nil
	}
	return k.refuseAnother(quota.Connections)
}

// MayHoldBack counts a client that publishes, if there is room, and reports whether RoomFor could refuse it.
func (k *Keeper) MayHoldBack(c Client) bool {
	return !c.CountAsPublisher(k.Limits()[quota.Connections]) || k.LimitsPublishing()
}

// RoomFor is Connect and Room, for a client that waits where others are refused.
func (k *Keeper) RoomFor(c Client, repeat bool) (bytes int64, _ error) {
	if c.CountAsPublisher(k.Limits()[quota.Connections]) {
		return k.Room(repeat)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return 0, k.refuse(quota.Connections, recheckAfter, repeat)
}

// AdmitPublisher is Connect and MayPublish, for a door to call before it reads what a client publishes.
func (k *Keeper) AdmitPublisher(c Client) error {
	if err := k.Connect(c); err != nil {
		return err
	}
	return k.MayPublish()
}

func (k *Keeper) refuseAnother(kind quota.Kind) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.refuse(kind, recheckAfter, false)
}
