package notification

import (
	"cmp"
	"context"
	"math"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/route"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/event"
)

// Wrapper gives the deliveries of one receive from a queue the form that SNS would have sent them in.
type Wrapper struct {
	Namespace *broker.Namespace
	Signers   *Signers
	Queue     string
	// BaseURL, if set, replaces the one that the subscriber used.
	BaseURL string

	histories map[[2]string]catalog.SNSHistory
}

// Wrap returns the delivery's own event unless it came by an SNS subscription. A dead letter has the
// form that it had for the subscriber that first gave it up.
func (w *Wrapper) Wrap(ctx context.Context, d *delivery.Delivery) (*event.Event, error) {
	subscriber, topic, id, publishedAt := w.Queue, d.Topic, d.Event.ID, d.Event.Time
	if topic == "" && len(d.Event.Deaths) > 0 {
		first := slices.MinFunc(d.Event.Deaths, func(a, b event.Death) int { return cmp.Compare(a.Event.Seq, b.Event.Seq) })
		subscriber, topic, id, publishedAt = first.Subscription, first.Topic, first.Event, first.PublishedAt
	}
	if topic == "" {
		return d.Event, nil
	}
	h, err := w.history(subscriber, topic)
	terms := h.At(id.Seq)
	if d.Generation > 0 && d.Topic != "" {
		terms = h.At(math.MaxUint64) // A replay goes by today's settings.
	}
	if terms == nil {
		return d.Event, err
	}
	wrapped := *d.Event
	if terms.Raw {
		wrapped.Body = Body(d.Event, terms.Protocol)
		return &wrapped, nil
	}
	published, own := *d.Event, awsapi.PropertiesOf(d.Event)
	published.ID, published.Time = id, publishedAt
	to := Recipient{SubscriptionARN: terms.SubscriptionARN, Protocol: terms.Protocol, Subscription: subscriber, BaseURL: cmp.Or(w.BaseURL, terms.BaseURL)}
	wrapped.Body, err = w.Signers.Seal(ctx, w.Namespace, New(&published, to), to.BaseURL)
	// The attributes are inside the envelope now.
	wrapped.Headers, wrapped.Type, wrapped.Version, wrapped.ContentType, wrapped.AlsoTypes = nil, "", "", "", nil
	wrapped.Origin, wrapped.Properties = event.SQS, awsapi.Properties{Sender: own.Sender, DeduplicationID: own.DeduplicationID, Trace: own.Trace}.Pack()
	return &wrapped, err
}

// history is read after the receive, during whose wait the queue may have been subscribed.
func (w *Wrapper) history(subscriber, topic string) (catalog.SNSHistory, error) {
	h, known := w.histories[[2]string{subscriber, topic}]
	if known {
		return h, nil
	}
	h, err := w.findHistory(subscriber, topic)
	if err = unlessNotFound(err); err != nil {
		return nil, err
	}
	if w.histories == nil {
		w.histories = map[[2]string]catalog.SNSHistory{}
	}
	w.histories[[2]string{subscriber, topic}] = h
	return h, nil
}

func (w *Wrapper) findHistory(subscriber, topic string) (catalog.SNSHistory, error) {
	s, err := w.Namespace.Subscriptions.Settings(subscriber)
	if err == nil && s.HasSNSTerms() {
		if s, err = w.Namespace.Subscriptions.Get(subscriber); s.BoundWithoutSNS()[topic] {
			return nil, nil
		}
		h := s.SNSHistory(subscriber, topic)
		if h == nil && err == nil {
			h, err = w.historyThrough(&s, topic)
		}
		if h != nil {
			return h, nil
		}
	}
	if err = unlessNotFound(err); err != nil || subscriber == w.Queue {
		return nil, err
	}
	// The subscriber may have been deleted, and have left its terms here.
	s, err = w.Namespace.Subscriptions.Settings(w.Queue)
	return s.SNSHistory(subscriber, topic), err
}

// maxTopicsSearched bounds the work of historyThrough.
const maxTopicsSearched = 256

// historyThrough is for an event that was published to origin, and passed from there through a topic that s
// subscribes to. A delivery does not record its route, so if an ordinary binding could have brought it, it has no terms.
func (w *Wrapper) historyThrough(s *catalog.Subscription, origin string) (found catalog.SNSHistory, _ error) {
	feeders := map[string][]route.Binding{}
	for _, own := range s.Bindings {
		for upstream, i := []string{own.Topic}, 0; i < len(upstream); i++ {
			name := upstream[i]
			if name == origin && own.SNS == nil {
				return nil, nil
			} else if name == origin {
				found = s.SNSHistory(s.Name, own.Topic)
				break
			}
			if _, read := feeders[name]; !read {
				t, err := w.Namespace.Topics.Get(name)
				if err = unlessNotFound(err); err != nil || len(feeders) == maxTopicsSearched {
					return nil, err
				}
				feeders[name] = t.Bindings
			}
			for _, b := range feeders[name] {
				if len(upstream) <= maxTopicsSearched && !slices.Contains(upstream, b.Topic) {
					upstream = append(upstream, b.Topic)
				}
			}
		}
	}
	return found, nil
}
