package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

type (
	deliveries struct {
		Deliveries []client.Delivery `json:"deliveries"`
	}
	// Receipts is embedded in the body of a report on leases.
	Receipts struct {
		Receipts []string `json:"receipts" required:"true" maxItems:"10000"`
	}
	ack struct {
		Receipts
		Duplicate bool `json:"duplicate,omitempty" doc:"These were repeats, which the worker suppressed."`
	}
	nack struct {
		Receipts
		client.Failure
	}
	extension struct {
		Receipts
		Lease *client.Duration `json:"lease,omitempty" doc:"From now: the subscription's by default; 0s ends the lease."`
	}
)

func deliveryRoutes(s *Server) {
	action := func(name, summary string) Route {
		return Route{Method: http.MethodPost, Path: subscriptionPath + "/" + name, ID: name, Summary: summary, Role: auth.Consume}
	}
	handleEither(s, action("receive", "Lease deliveries, waiting for the first if asked"), receiveBinary,
		func(ctx context.Context, c *Caller, in *input[client.ReceiveOptions]) (deliveries, error) {
			leased, lease, err := receive(ctx, c, in.Body, jsonCopies)
			return deliveries{lists.Map(leased, func(d delivery.Delivery) client.Delivery { return deliveryOf(d, c.name, lease) })}, err
		})
	handleEither(s, action("ack", "Settle deliveries as delivered"), ackBinary,
		func(ctx context.Context, c *Caller, in *input[ack]) (client.Results, error) {
			return report(ctx, c, ledger.Outcome{Action: ledger.Ack, Duplicate: in.Body.Duplicate}, in.Body.Receipts)
		})
	handle(s, action("nack", "Report failed attempts"),
		func(ctx context.Context, c *Caller, in *input[nack]) (client.Results, error) {
			class, classErr := ledger.ParseClass(string(in.Body.Class))
			floor, floorErr := finite("retry_after", in.Body.RetryAfter)
			if err := cmp.Or(classErr, floorErr); err != nil {
				return client.Results{}, err
			}
			return report(ctx, c,
				ledger.Outcome{Action: ledger.Nack, Class: class, RetryAfter: floor, Excerpt: in.Body.Excerpt}, in.Body.Receipts)
		})
	handle(s, action("extend", "Extend leases"),
		func(ctx context.Context, c *Caller, in *input[extension]) (client.Results, error) {
			lease, err := leaseOf(c, in.Body.Lease)
			if err != nil {
				return client.Results{}, err
			}
			return report(ctx, c, ledger.Outcome{Action: ledger.Extend, Lease: lease}, in.Body.Receipts)
		})
	handle(s, action("release", "Give back deliveries that were not worked on, at no cost to their retry budget"),
		func(ctx context.Context, c *Caller, in *input[Receipts]) (client.Results, error) {
			return report(ctx, c, ledger.Outcome{Action: ledger.Unsent}, in.Body)
		})
}

// leaseOf is the lease that was asked for, or else the subscription's.
func leaseOf(c *Caller, asked *client.Duration) (time.Duration, error) {
	if asked == nil {
		sub, err := c.Namespace.Subscriptions.Settings(c.name)
		return sub.Lease, err
	}
	if lease := time.Duration(*asked); lease >= 0 && lease <= catalog.MaxLease {
		return lease, nil
	}
	return 0, invalid("lease is %v, and the limit is %v", asked, client.Duration(catalog.MaxLease))
}

// receive fixes the lease before it waits, so that the length it reports is the one granted even
// if the subscription changes meanwhile.
func receive(ctx context.Context, c *Caller, opts client.ReceiveOptions, copies int) ([]delivery.Delivery, time.Duration, error) {
	if opts.Max < 0 || opts.Max > delivery.MaxReceive {
		return nil, 0, invalid("max must be from 1 to %d", delivery.MaxReceive)
	}
	var asked *client.Duration
	if opts.Lease != 0 {
		asked = &opts.Lease
	}
	lease, err := leaseOf(c, asked)
	if err = cmp.Or(err, checkWait(opts.Wait)); err != nil {
		return nil, 0, err
	}
	c.share.Release()
	c.listed.StartConsuming(c.name)
	leased, err := c.Namespace.Workers.Receive(ctx, c.name, delivery.ReceiveOptions{
		Max: max(opts.Max, 1), Wait: time.Duration(opts.Wait), Lease: lease, HasLease: true, BeforeRead: c.reserveReply(copies),
	})
	return leased, lease, err
}

var errHalfBinary = refuse(http.StatusNotAcceptable, "a receive answers in %[1]s to a JSON request, and an ack to one in %[1]s", wire.MediaType)

func receiveBinary(w http.ResponseWriter, r *http.Request, c *Caller) error {
	if sendsBinary(r) {
		return errHalfBinary
	}
	body, err := c.readJSON(w, r, maxJSONBytes)
	if err != nil {
		return err
	}
	var opts client.ReceiveOptions
	if err := decodeStrictly(body, &opts); err != nil {
		return err
	}
	leased, lease, err := receive(r.Context(), c, opts, binaryCopies)
	if err != nil {
		return err
	}
	const usualFramingBytes = 128
	size := 0
	for i := range leased {
		size += leased[i].Event.Size() + len(leased[i].Topic) + usualFramingBytes
	}
	c.reply.writeBinary(func(b []byte) []byte {
		b = wire.BeginDeliveries(slices.Grow(b[:0], size), len(leased), c.name, lease)
		var receipt [64]byte
		for i := range leased {
			d := &leased[i]
			b = wire.AppendDelivery(b, d.Receipt.Append(receipt[:0]), d.Receipt.Attempt, d.Generation, d.Topic, d.Event)
		}
		if r.Header.Get(wire.OriginsHeader) != "" {
			for i := range leased {
				if leased[i].Event.Origin == event.Server {
					b = wire.AppendFromServer(b, i)
				}
			}
		}
		return b
	})
	return nil
}

func ackBinary(w http.ResponseWriter, r *http.Request, c *Caller) error {
	if !sendsBinary(r) {
		return errHalfBinary
	}
	body, err := c.readBody(w, r, maxJSONBytes, func(body []byte) int { return jsonCopies * len(body) })
	if err != nil {
		return err
	}
	receipts, duplicate, err := wire.ReadAcks(body, delivery.MaxReceive)
	if err != nil {
		return err
	}
	verdicts, err := settle(r.Context(), c, ledger.Outcome{Action: ledger.Ack, Duplicate: duplicate}, receipts)
	if err != nil {
		return err
	}
	c.reply.writeBinary(func(b []byte) []byte {
		b = wire.Begin(b, len(verdicts))
		for _, verdict := range verdicts {
			b = wire.AppendResult(b, verdict == ledger.Accepted)
		}
		return b
	})
	return nil
}

func report(ctx context.Context, c *Caller, outcome ledger.Outcome, body Receipts) (client.Results, error) {
	verdicts, err := settle(ctx, c, outcome, body.Receipts)
	return client.Results{Results: lists.Map(verdicts, func(verdict ledger.Verdict) client.Result {
		if verdict == ledger.Accepted {
			return client.OK
		}
		return client.Stale
	})}, err
}

func settle(ctx context.Context, c *Caller, outcome ledger.Outcome, texts []string) ([]ledger.Verdict, error) {
	receipts, err := parseReceipts(texts)
	if err != nil {
		return nil, err
	}
	return c.Namespace.Workers.Settle(ctx, c.name, outcome, receipts...)
}

func parseReceipts(texts []string) (_ []delivery.Receipt, err error) {
	receipts := make([]delivery.Receipt, len(texts))
	for i, text := range texts {
		if receipts[i], err = delivery.ParseReceipt(text); err != nil {
			return nil, invalid("receipts[%d] is not a receipt that a receive gave", i)
		}
	}
	return receipts, nil
}

func deliveryOf(d delivery.Delivery, subscription string, lease time.Duration) client.Delivery {
	e := d.Event
	return client.Delivery{
		Receipt: d.Receipt.String(), IdempotencyKey: event.IdempotencyKey(e.ID, subscription),
		Attempt: d.Receipt.Attempt, Generation: d.Generation, Lease: client.Duration(lease),
		EventID: e.ID.String(), Topic: d.Topic, Time: timeOf(e.Time), Key: string(e.Key),
		Type: e.Type, Version: e.Version, ContentType: e.ContentType, Headers: headerMap(e), Body: e.Body,
		FromServer: e.Origin == event.Server, Tombstone: e.Tombstone(),
	}
}

// headerMap keeps the last value of a name that repeats.
func headerMap(e *event.Event) map[string]string {
	headers := make(map[string]string, len(e.Headers))
	for _, h := range e.Headers {
		headers[h.Name] = string(h.Value)
	}
	return headers
}
