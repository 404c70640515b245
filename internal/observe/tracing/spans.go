package tracing

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// tracer is the broker.Tracer of one namespace. Spans leave the server, so they hold no key, body,
// header or reply of an endpoint.
type tracer struct {
	*Provider
	namespace string
}

func (t *tracer) Later(f func()) { t.ending.Go(f) }

// start makes the producer's span both the parent and a link. The conventions ask for the link, and
// allow the parent for what has one producer. That puts the span in the producer's trace, and has it
// follow the producer's choice to sample.
func (t *tracer) start(operation string, kind trace.SpanKind, destination string, ev *event.Event) trace.Span {
	ctx := propagation.TraceContext{}.Extract(context.Background(), headersOf{ev})
	destination = label(destination)
	options := []trace.SpanStartOption{trace.WithSpanKind(kind)}
	if producer := trace.SpanContextFromContext(ctx); producer.IsValid() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: producer}))
	}
	_, span := t.tracer.Start(ctx, operation+" "+destination, options...)
	if !span.IsRecording() {
		return nil
	}
	span.SetAttributes(
		// The conventions have renamed messaging.system, and tools that predate that look for the old name.
		semconv.MessagingSystemNameKey.String(name), attribute.String("messaging.system", name),
		semconv.MessagingOperationName(operation), semconv.MessagingDestinationName(destination), attribute.String("waybill.namespace", t.namespace))
	return span
}

// publishSpan covers the placements from first up to end.
type publishSpan struct {
	trace.Span
	first, end int
}

// Publishing makes one span for each run of a publication's events that share a trace context.
func (t *tracer) Publishing(pubs []broker.Publication) func([]broker.Placement, *commit.Commit, error) {
	var spans []publishSpan
	placed := 0
	for i := range pubs {
		for events := pubs[i].Events; len(events) > 0; {
			n := sharingContext(events)
			if span := t.start("publish", trace.SpanKindProducer, cmp.Or(pubs[i].Topic, pubs[i].Subscription), &events[0]); span != nil {
				span.SetAttributes(semconv.MessagingOperationTypeSend)
				if n > 1 {
					span.SetAttributes(semconv.MessagingBatchMessageCount(n))
				} else {
					describeEvent(span, &events[0])
				}
				spans = append(spans, publishSpan{span, placed, placed + n})
			}
			events, placed = events[n:], placed+n
		}
	}
	if len(spans) == 0 {
		return nil
	}
	return func(placements []broker.Placement, stored *commit.Commit, err error) {
		if errors.Is(err, delivery.ErrNotInMemory) {
			return // The step will be begun again.
		}
		if err != nil {
			endPublishes(spans, nil, err)
			return
		}
		// The placements are the door's from here on.
		outcomes := make([][]attribute.KeyValue, len(spans))
		for i, span := range spans {
			outcomes[i] = outcomeOf(placements[span.first:span.end])
		}
		t.Later(func() { endPublishes(spans, outcomes, stored.Wait(context.Background())) })
	}
}

func sharingContext(events []event.Event) int {
	parent, n := headerOf(&events[0], "traceparent"), 1
	for n < len(events) && bytes.Equal(headerOf(&events[n], "traceparent"), parent) {
		n++
	}
	return n
}

func outcomeOf(placements []broker.Placement) (outcome []attribute.KeyValue) {
	if len(placements) == 1 {
		outcome = identify(placements[0].ID)
	}
	var duplicates, unrouted int
	for _, p := range placements {
		if p.Duplicate {
			duplicates++
		} else if !p.Routed {
			unrouted++
		}
	}
	return append(outcome, attribute.Int("waybill.duplicates", duplicates), attribute.Int("waybill.unrouted", unrouted))
}

func endPublishes(spans []publishSpan, outcomes [][]attribute.KeyValue, err error) {
	for i, span := range spans {
		if err != nil {
			fail(span, kindOf(err))
		} else {
			span.SetAttributes(outcomes[i]...)
		}
		span.End()
	}
}

// kindOf names an error without its text, which may quote the request.
func kindOf(err error) string {
	for _, known := range []struct {
		err  error
		kind string
	}{
		{errs.ErrNotFound, "not_found"}, {errs.ErrTooLarge, "too_large"}, {errs.ErrInvalid, "invalid"}, {errs.ErrConflict, "conflict"},
		{errs.ErrOutcomeUnknown, "outcome_unknown"}, {errs.ErrUnavailable, "unavailable"},
	} {
		if errors.Is(err, known.err) {
			return known.kind
		}
	}
	return "_OTHER"
}

func (t *tracer) Attempting(subscription string, pushed bool, d *delivery.Delivery) func(delivery.AttemptEnd) {
	operation := "process"
	if pushed {
		operation = "push"
	}
	span := t.start(operation, trace.SpanKindConsumer, cmp.Or(d.Topic, subscription), d.Event)
	if span == nil {
		return nil
	}
	span.SetAttributes(append(identify(d.Event.ID),
		semconv.MessagingOperationTypeProcess, semconv.MessagingDestinationSubscriptionName(label(subscription)),
		attribute.Int("waybill.attempt", int(d.Receipt.Attempt)), attribute.Int("waybill.generation", int(d.Generation)))...)
	describeEvent(span, d.Event)
	return func(end delivery.AttemptEnd) {
		span.SetAttributes(attribute.String("waybill.state", end.State.String()))
		if pushed && end.Status != 0 {
			span.SetAttributes(semconv.HTTPResponseStatusCode(end.Status))
		}
		if end.Class != ledger.NoClass {
			fail(span, end.Class.String())
		}
		span.End()
	}
}

func identify(id event.ID) []attribute.KeyValue {
	return []attribute.KeyValue{semconv.MessagingMessageID(id.String()), semconv.MessagingDestinationPartitionID(strconv.Itoa(int(id.Partition)))}
}

func describeEvent(span trace.Span, ev *event.Event) {
	span.SetAttributes(semconv.MessagingMessageBodySize(len(ev.Body)))
	if ev.Type != "" {
		span.SetAttributes(attribute.String("waybill.event.type", label(ev.Type)))
	}
}

func fail(span trace.Span, kind string) {
	span.SetAttributes(semconv.ErrorTypeKey.String(kind))
	span.SetStatus(codes.Error, kind)
}

// label makes a client's text fit for a span. One string that is not UTF-8 would fail its whole batch,
// and one that shares its memory with a chunk would keep that alive.
func label(text string) string {
	const maxBytes = 255
	return strings.ToValidUTF8(strings.Clone(text[:min(len(text), maxBytes)]), "\uFFFD")
}

// headersOf lets a propagator read an event's headers.
type headersOf struct{ *event.Event }

func (h headersOf) Get(name string) string { return string(headerOf(h.Event, name)) }
func (headersOf) Set(string, string)       {}
func (headersOf) Keys() []string           { return nil }

// headerOf ignores letter case, as a push does, and a value too long to be a trace context.
func headerOf(ev *event.Event, name string) []byte {
	const maxBytes = 1024
	for i := len(ev.Headers) - 1; i >= 0; i-- {
		if h := &ev.Headers[i]; strings.EqualFold(h.Name, name) && len(h.Value) <= maxBytes {
			return h.Value
		}
	}
	return nil
}
