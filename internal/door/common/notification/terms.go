package notification

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/door/common/awsapi"
)

// Terms say in what form a topic's events reach a subscriber. They are kept in the notes of the subscriber's
// subscription, and not on its binding, because a message keeps its form after the binding has changed or gone.
type Terms struct {
	// From is the sequence number of the first event that they apply to.
	From            uint64 `json:"from"`
	SubscriptionARN string `json:"subscription_arn"`
	Protocol        string `json:"protocol"`
	Raw             bool   `json:"raw,omitempty"`
	BaseURL         string `json:"base_url"`
}

const (
	termsPrefix = "sns.terms."
	// maxHistory bounds the terms kept for one topic, and maxPastTopics the notes that no binding needs.
	maxHistory    = 16
	maxPastTopics = 256
)

// termsNote has the subscriber's name, because a dead-letter queue keeps the terms of its deleted sources.
// No name holds a line break.
func termsNote(subscriber, topic string) string { return termsPrefix + subscriber + "\n" + topic }

// history is oldest first.
type history []Terms

func historyIn(s *catalog.Subscription, subscriber, topic string) (h history) {
	if note := s.Notes[termsNote(subscriber, topic)]; note != "" {
		_ = json.Unmarshal([]byte(note), &h) // Only this file writes it.
	}
	return h
}

func (h history) encode() string {
	encoded, _ := json.Marshal(h) // It holds only strings and numbers.
	return string(encoded)
}

// at gives nil for an event from before the subscription, or from after terms with no ARN have marked its end.
func (h history) at(seq uint64) *Terms {
	for i := len(h) - 1; i >= 0; i-- {
		switch {
		case h[i].From > seq:
		case h[i].SubscriptionARN == "":
			return nil
		default:
			return &h[i]
		}
	}
	return nil
}

// LatestTerms gives the zero value if there are none.
func LatestTerms(s *catalog.Subscription, topic string) Terms {
	if h := historyIn(s, s.Name, topic); len(h) > 0 {
		return h[len(h)-1]
	}
	return Terms{}
}

// SetTerms is for the edit of a put, once that has set the bindings.
func SetTerms(s *catalog.Subscription, topic string, terms Terms) {
	h, latest := historyIn(s, s.Name, topic), LatestTerms(s, topic)
	if latest.From = terms.From; latest == terms {
		return
	}
	if len(h) == 0 && !slices.ContainsFunc(s.Bindings, func(b route.Binding) bool { return b.Topic == topic && b.SNS == nil }) {
		terms.From = 0 // No earlier event of the topic is waiting here, but a replay may bring one.
	}
	if h = append(h, terms); len(h) > maxHistory {
		h[1].From, h = h[0].From, h[1:]
	}
	setNote(s, termsNote(s.Name, topic), h.encode())
}

func setNote(s *catalog.Subscription, name, value string) {
	needed := map[string]bool{name: true}
	for _, b := range s.Bindings {
		needed[termsNote(s.Name, b.Topic)] = true
	}
	past := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Notes)), func(note string) bool {
		return needed[note] || !strings.HasPrefix(note, termsPrefix)
	})
	for _, note := range past[min(len(past), maxPastTopics):] {
		delete(s.Notes, note)
	}
	if s.Notes == nil {
		s.Notes = map[string]string{}
	}
	s.Notes[name] = value
}

func hasTerms(s *catalog.Subscription) bool {
	own := termsNote(s.Name, "")
	for note := range s.Notes {
		if strings.HasPrefix(note, own) {
			return true
		}
	}
	return false
}

func isBound(s *catalog.Subscription, topic string) bool {
	return slices.ContainsFunc(s.Bindings, func(b route.Binding) bool { return b.Topic == topic })
}

// boundPlainly reports whether an operator has put an ordinary binding in place of an SNS subscription.
func boundPlainly(s *catalog.Subscription, topic string) (plainly bool) {
	for _, b := range s.Bindings {
		if b.Topic == topic && b.SNS != nil {
			return false
		}
		plainly = plainly || b.Topic == topic
	}
	return plainly
}

// DeadLetterQueue gives the queue that a subscription's RedrivePolicy names.
func DeadLetterQueue(redrivePolicy string) (name string, ok bool) {
	var policy struct {
		Target string `json:"deadLetterTargetArn"`
	}
	if json.Unmarshal([]byte(redrivePolicy), &policy) != nil {
		return "", false
	}
	return awsapi.ResourceIn(policy.Target, "sqs")
}

// HandOver comes before an SQS or SNS client deletes a subscriber. It does KeepEnvelopes. And each SNS subscription of a
// queue that has a RedrivePolicy moves to the queue which that names, since that is where the messages for a missing queue belong.
func HandOver(ctx context.Context, ns *broker.Namespace, name string) error {
	s, err := ns.Subscriptions.Get(name)
	if err == nil {
		err = KeepEnvelopes(ctx, ns, name)
	}
	for _, b := range s.Bindings {
		if err != nil || b.SNS == nil || b.SNS.QueueARN == "" {
			continue
		}
		if heir, has := DeadLetterQueue(b.SNS.RedrivePolicy); has && heir != name {
			terms := LatestTerms(&s, b.Topic)
			if terms.From, err = ns.Logs.Mark(); err == nil {
				err = editIfThere(ctx, ns, heir, func(to *catalog.Subscription) {
					// A queue that takes the topic already gets each event once, in the form that it asked for.
					takes := isBound(to, b.Topic)
					if to.Bindings = append(to.Bindings, b); !takes {
						SetTerms(to, b.Topic, terms)
					}
				})
			}
		}
	}
	return err
}

// KeepEnvelopes comes before any subscription is deleted, and does no harm if that is then refused. It gives the
// subscriber's terms to its dead-letter queue, for the letters that are there.
func KeepEnvelopes(ctx context.Context, ns *broker.Namespace, name string) error {
	s, err := ns.Subscriptions.Settings(name)
	if err != nil || !hasTerms(&s) || s.Forward == nil || s.Forward.Subscription == "" || s.Forward.Subscription == name {
		return unlessNotFound(err)
	}
	heir := s.Forward.Subscription
	s, err = ns.Subscriptions.Get(name)
	mark, markErr := ns.Logs.Mark()
	if err = cmp.Or(err, markErr); err != nil {
		return unlessNotFound(err)
	}
	return editIfThere(ctx, ns, heir, func(to *catalog.Subscription) {
		for note := range s.Notes {
			if topic, isOwn := strings.CutPrefix(note, termsNote(name, "")); isOwn && !boundPlainly(&s, topic) {
				// They end here, because a later subscription of this name may have nothing to do with SNS.
				setNote(to, note, append(historyIn(&s, name, topic), Terms{From: mark}).encode())
			}
		}
	})
}

func editIfThere(ctx context.Context, ns *broker.Namespace, name string, change func(*catalog.Subscription)) error {
	_, err := ns.Subscriptions.Put(ctx, name, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			return errs.ErrNotFound
		}
		change(s)
		return nil
	})
	return unlessNotFound(err)
}

func unlessNotFound(err error) error {
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	}
	return err
}
