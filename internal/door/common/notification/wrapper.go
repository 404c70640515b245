package notification

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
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

	histories map[[2]string]history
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
	terms := h.at(id.Seq)
	if d.Generation > 0 && d.Topic != "" {
		terms = h.at(math.MaxUint64) // A replay goes by today's settings.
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
func (w *Wrapper) history(subscriber, topic string) (history, error) {
	h, known := w.histories[[2]string{subscriber, topic}]
	if known {
		return h, nil
	}
	for _, keeper := range slices.Compact([]string{subscriber, w.Queue}) {
		s, err := w.Namespace.Subscriptions.Settings(keeper)
		if h = historyIn(&s, subscriber, topic); h != nil && keeper == subscriber {
			if s, err = w.Namespace.Subscriptions.Get(keeper); boundPlainly(&s, topic) {
				h = nil
				break
			}
		}
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
		if h != nil {
			break
		}
	}
	if w.histories == nil {
		w.histories = map[[2]string]history{}
	}
	w.histories[[2]string{subscriber, topic}] = h
	return h, nil
}
