package settings

import (
	"cmp"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func subscriptionShape(s catalog.Subscription) client.Subscription {
	shape := client.Subscription{
		Bindings: lists.Map(s.Bindings, bindingShape), Start: admin.FormatPoint(s.Start),
		Order: "none", OrderBy: string(s.OrderBy), FairBy: string(s.FairBy), OnDeadLetter: "continue",
		Lease: showDuration(s.Lease), Objective: client.Duration(s.Objective),
		Retry: client.Retry{
			Initial: showDuration(s.Retry.Initial), Max: showDuration(s.Retry.Max),
			MaxAttempts: s.Retry.MaxAttempts, MaxAge: showDuration(s.Retry.MaxAge),
		},
		Push: pushShape(s.Push), MaxPriority: new(s.MaxPriority),
		BriefDeadLetters: s.BriefDeadLetters, RecordRetention: showDuration(s.RecordRetention),
		Inbox: client.Inbox{
			Retention: client.Duration(s.Inbox.Age), RetentionBytes: s.Inbox.Bytes, DedupWindow: showDuration(s.Inbox.DedupWindow),
		},
		SingleActive: s.SingleActive, Transient: s.Transient, AutoDelete: s.AutoDelete, IdleExpiry: client.Duration(s.IdleExpiry),
	}
	if s.Ordered {
		shape.Order = "key"
	}
	if s.HoldOnDeadLetter {
		shape.OnDeadLetter = "hold"
		if s.HoldOnlyFailures {
			shape.OnDeadLetter = "hold_failures"
		}
	}
	if s.HasTTL {
		shape.TTL = showDuration(s.TTL)
	}
	if s.Limit != nil {
		shape.Limit = &client.Limit{Count: showBound(s.Limit.Count), Bytes: showBound(s.Limit.Bytes), Overflow: string(s.Limit.Overflow)}
	}
	if s.Forward != nil {
		shape.Forward = new(client.Forward(*s.Forward))
	}
	return shape
}

// applySubscription leaves alone what has no shape, such as the doors' notes, the delay and the owner.
func applySubscription(s *catalog.Subscription, shape client.Subscription, exists bool, req Request) (err error) {
	start, err := ParsePoint("start", shape.Start)
	if err != nil {
		return err
	}
	if !exists {
		s.Start = start
	}
	if s.Bindings, err = bindingsOf(shape.Bindings, s.Bindings, req); err != nil {
		return err
	}
	if s.Push, err = pushOf(shape.Push, s.Push, req); err != nil {
		return err
	}
	defaults := catalog.NewSubscription(s.Name)
	s.Ordered, s.OrderBy = shape.Order != "none", event.Field(shape.OrderBy)
	// A client from before this setting drops it between a get and a put.
	if shape.FairBy != "" || !req.keeps("fair_by") {
		s.FairBy = event.Field(shape.FairBy)
	}
	s.HoldOnDeadLetter, s.HoldOnlyFailures = shape.OnDeadLetter != "continue", shape.OnDeadLetter == "hold_failures"
	s.Lease, s.RecordRetention, s.Inbox = defaults.Lease, defaults.RecordRetention, defaults.Inbox
	override(&s.Lease, shape.Lease)
	override(&s.RecordRetention, shape.RecordRetention)
	override(&s.Inbox.DedupWindow, shape.Inbox.DedupWindow)
	s.Inbox.Age, s.Inbox.Bytes = time.Duration(shape.Inbox.Retention), shape.Inbox.RetentionBytes
	s.Retry = retryOf(shape.Retry, defaults.Retry)
	s.MaxPriority = *cmp.Or(shape.MaxPriority, &defaults.MaxPriority)
	s.TTL, s.HasTTL = 0, shape.TTL != nil
	override(&s.TTL, shape.TTL)
	s.Objective, s.IdleExpiry = time.Duration(shape.Objective), time.Duration(shape.IdleExpiry)
	s.BriefDeadLetters, s.SingleActive = shape.BriefDeadLetters, shape.SingleActive
	s.Transient, s.AutoDelete = shape.Transient, shape.AutoDelete

	s.Limit, s.Forward = nil, nil
	if limit := shape.Limit; limit != nil {
		unbounded := new(int64(-1))
		s.Limit = &catalog.LengthLimit{
			Count: *cmp.Or(limit.Count, unbounded), Bytes: *cmp.Or(limit.Bytes, unbounded),
			Overflow: cmp.Or(catalog.OverflowMode(limit.Overflow), catalog.DropOldest),
		}
	}
	if shape.Forward != nil {
		s.Forward = new(catalog.Forward(*shape.Forward))
	}
	return nil
}

// retryOf lets a default give way to the bound that was given: {"max": "200ms"} is meant, though
// the default first wait is longer.
func retryOf(shape client.Retry, retry catalog.Retry) catalog.Retry {
	override(&retry.Initial, shape.Initial)
	override(&retry.Max, shape.Max)
	override(&retry.MaxAge, shape.MaxAge)
	retry.MaxAttempts = shape.MaxAttempts
	if shape.Initial == nil {
		retry.Initial = min(retry.Initial, retry.Max)
	} else if shape.Max == nil {
		retry.Max = max(retry.Initial, retry.Max)
	}
	return retry
}

func showBound(bound int64) *int64 {
	if bound < 0 {
		return nil
	}
	return &bound
}
