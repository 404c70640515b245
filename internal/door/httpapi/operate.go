package httpapi

import (
	"context"
	"net/http"
	"reflect"

	"waybill/client"
	"waybill/internal/audit"
	"waybill/internal/auth"
	"waybill/internal/broker"
)

func init() { addRoutes(operatorRoutes) }

type (
	pause struct {
		Class client.Class `json:"class,omitempty" doc:"Only the records whose last failure had this class."`
	}
	replay struct {
		From   string `json:"from" required:"true" doc:"earliest or an RFC 3339 time."`
		DryRun bool   `json:"dry_run,omitempty" doc:"Only count the events that it would look at."`
	}
)

func operatorRoutes(s *Server) {
	action := func(verb audit.Verb, summary string) Route {
		return Route{Method: http.MethodPost, Path: subscriptionPath + "/" + string(verb), ID: string(verb), Summary: summary, Role: auth.Admin}
	}
	handle(s, action(audit.Pause, "Stop handing out, and keep collecting"), s.pausing(audit.Pause, (*broker.Namespace).Pause))
	handle(s, action(audit.Resume, "Lift a class's pause, or every pause"), s.pausing(audit.Resume, (*broker.Namespace).Resume))
	handle(s, action(audit.Redrive, "Make dead letters pending again"), s.selecting(audit.Redrive, (*broker.Namespace).Redrive))
	handle(s, action(audit.Discard, "Give up pending records and dead letters"), s.selecting(audit.Discard, (*broker.Namespace).Discard))
	handle(s, action(audit.Replay, "Deliver retained events again"), s.replay)
}

func (s *Server) pausing(verb audit.Verb, act func(*broker.Namespace, context.Context, string, broker.Class) error,
) func(context.Context, *Caller, *subscriptionInput[pause]) (client.Stats, error) {
	return func(ctx context.Context, c *Caller, in *subscriptionInput[pause]) (client.Stats, error) {
		class, err := broker.ParseClass(string(in.Body.Class))
		if err != nil {
			return client.Stats{}, err
		}
		// An action that has begun is finished and recorded, whether or not its caller waits.
		if err := act(c.Namespace, context.WithoutCancel(ctx), in.Subscription, class); err != nil {
			return client.Stats{}, err
		}
		s.record(ctx, c, audit.Action{Verb: verb, Subscription: in.Subscription, Detail: audit.ClassDetail(class)})
		stats, err := c.Namespace.Stats(in.Subscription)
		return statsShape(stats), err
	}
}

func (s *Server) selecting(verb audit.Verb, act func(*broker.Namespace, context.Context, string, broker.Filter, bool) (int64, error),
) func(context.Context, *Caller, *subscriptionInput[client.Selection]) (client.Affected, error) {
	return func(ctx context.Context, c *Caller, in *subscriptionInput[client.Selection]) (client.Affected, error) {
		filter, err := filterOf(in.Body.Filter)
		if err != nil {
			return client.Affected{}, err
		}
		if reflect.ValueOf(filter).IsZero() && !in.Body.All {
			return client.Affected{}, invalid(`say what to %s: a filter (state, class, key, event_id, older_than, newer_than) or "all": true`, verb)
		}
		count, err := act(c.Namespace, ctx, in.Subscription, filter, in.Body.DryRun)
		// These run in slices, so one that failed may still have changed some records.
		if !in.Body.DryRun && (err == nil || count > 0) {
			s.record(ctx, c, audit.Action{Verb: verb, Subscription: in.Subscription, Detail: audit.FilterDetail(filter), Count: count})
		}
		return client.Affected{Count: count, DryRun: in.Body.DryRun}, err
	}
}

func (s *Server) replay(ctx context.Context, c *Caller, in *subscriptionInput[replay]) (client.Affected, error) {
	from, err := parsePoint("from", in.Body.From)
	if err != nil || from.IsZero() {
		return client.Affected{}, invalid("from must be earliest or a time such as 2026-01-31T09:00:00Z, not %q", in.Body.From)
	}
	count, err := c.Namespace.CountReplay(ctx, in.Subscription, from)
	if err == nil && !in.Body.DryRun {
		if err = c.Namespace.Replay(context.WithoutCancel(ctx), in.Subscription, from); err == nil {
			s.record(ctx, c, audit.Action{Verb: audit.Replay, Subscription: in.Subscription, Detail: audit.ReplayDetail(from), Count: count})
		}
	}
	return client.Affected{Count: count, DryRun: in.Body.DryRun}, err
}
