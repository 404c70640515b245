// Package scope says what a user's rights amount to where one thing leads to another: which settings
// they may write, since settings move events, and how much of a namespace they see. Each single
// question goes to auth.User.May. Every door asks here, so no rule is written twice.
package scope

import (
	"encoding/json"
	"reflect"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/route"
)

// Read is the rights, either of which gives a topic's events.
const Read = auth.Consume | auth.View

// Bind checks that the user may draw events from a topic.
func Bind(u *auth.User, topic string) error { return u.Check(Read, auth.Topic, topic) }

// Forward checks that the user may publish wherever the dead letters go.
func Forward(u *auth.User, to *catalog.Forward) error {
	switch {
	case to == nil:
		return nil
	case to.Topic != "":
		return u.Check(auth.Publish, auth.Topic, to.Topic)
	case to.Subscription != "":
		return u.Check(auth.Publish, auth.Subscription, to.Subscription)
	case to.Type != nil:
		return u.Check(auth.Publish, auth.Subscription, *to.Type)
	case !u.MayEvery(auth.Publish, auth.Subscription, ""):
		return u.Refusal(auth.Publish, "every subscription, because this forwards each event to the one that its type names")
	}
	return nil
}

// SubscriptionChange checks what an edit adds; before is empty for a new subscription. What someone
// else connected may stay or go, so a customer can edit a subscription to a topic that they cannot read.
func SubscriptionChange(u *auth.User, before, after *catalog.Subscription) error {
	if err := newBindings(u, before.Bindings, after.Bindings); err != nil {
		return err
	}
	if lent := lentQueue(after); lent != "" && lent != lentQueue(before) {
		// The server's identity is lent to a namespace, and no grant names what it reaches.
		if err := u.Require(auth.Admin); err != nil {
			return err
		}
	}
	if reflect.DeepEqual(before.Forward, after.Forward) {
		return nil
	}
	return Forward(u, after.Forward)
}

func lentQueue(s *catalog.Subscription) string {
	if s.Push == nil || s.Push.SQS == nil || !s.Push.SQS.ServerIdentity {
		return ""
	}
	return s.Push.SQS.QueueURL
}

// TopicChange is SubscriptionChange for a topic.
func TopicChange(u *auth.User, before, after *catalog.Topic) error {
	if after.Alternate != "" && after.Alternate != before.Alternate {
		if err := u.Check(auth.Publish, auth.Topic, after.Alternate); err != nil {
			return err
		}
	}
	return newBindings(u, before.Bindings, after.Bindings)
}

// newBindings counts a binding that differs in any way as new, since any part of it may be what keeps
// another customer's events out.
func newBindings(u *auth.User, before, after []route.Binding) error {
	var had map[string]bool
	for i := range after {
		if u.May(Read, auth.Topic, after[i].Topic) {
			continue
		}
		if had == nil {
			had = make(map[string]bool, len(before))
			for j := range before {
				had[identity(&before[j])] = true
			}
		}
		if !had[identity(&after[i])] {
			return Bind(u, after[i].Topic)
		}
	}
	return nil
}

func identity(b *route.Binding) string {
	text, _ := json.Marshal(b) // It is stored as JSON.
	return string(text)
}

// Replay checks that the user may read each topic that a replay would, since it reaches back to
// before the subscription was bound.
func Replay(u *auth.User, s *catalog.Subscription) error { return newBindings(u, nil, s.Bindings) }
