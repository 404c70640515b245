package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
)

// MayReplay is scope.Replay for the subscription as it is now.
func MayReplay(ns *broker.Namespace, u *auth.User, subscription string) error {
	if u.Can(scope.Read) {
		return nil
	}
	s, err := ns.Subscriptions.Get(subscription)
	if err != nil {
		return err
	}
	return scope.Replay(u, &s)
}

// MayCorrect checks that the user may publish where a corrected body goes if it fails again.
func MayCorrect(ns *broker.Namespace, u *auth.User, subscription string) error {
	s, err := ns.Subscriptions.Settings(subscription)
	if err != nil {
		return err
	}
	return scope.Forward(u, s.Forward)
}

// StandingsFor keeps those of the subscriptions that the user may view.
func StandingsFor(u *auth.User, all []Standing) []Standing {
	return scope.Only(u, auth.View, auth.Subscription, all, func(s Standing) string { return s.Settings.Name })
}

// RecordFor is a record without what only others may know: the path of its push, and other users' names.
func RecordFor(ns *broker.Namespace, u *auth.User, r delivery.Record) delivery.Record {
	if !u.May(auth.Admin, auth.Subscription, r.Subscription) {
		r = HidePushPath(ns, r)
	}
	r.Corrections = slices.Clone(r.Corrections)
	for i := range r.Corrections {
		r.Corrections[i].User = scope.Author(u, r.Corrections[i].User)
	}
	return r
}

// FindEventsFor is FindEvents for the events of the topics that the user may view, and those of which
// their subscriptions have records.
func FindEventsFor(ctx context.Context, ns *broker.Namespace, u *auth.User, s Search) (page []FoundEvent, next string, err error) {
	if u.Can(auth.View) {
		return FindEvents(ctx, ns, s)
	}
	// An empty page with a cursor would tell that someone else has events of this key, so it goes on.
	for deadline := time.Now().Add(s.Patience); ; s.Cursor = next {
		page, next, err = FindEvents(ctx, ns, s)
		if errors.Is(err, errs.ErrNotFound) && !u.Knows(auth.Topic, s.Topic) {
			return nil, "", nil
		}
		for i := range page {
			page[i].Records = scope.OwnRecords(u, page[i].Records)
		}
		page = slices.DeleteFunc(page, func(e FoundEvent) bool {
			return len(e.Records) == 0 && (e.Topic == "" || !u.May(auth.View, auth.Topic, e.Topic))
		})
		if s.Patience = time.Until(deadline); err != nil || len(page) > 0 || next == "" || s.Patience <= 0 {
			return page, next, err
		}
	}
}
