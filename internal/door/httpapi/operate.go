package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"strconv"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
)

type pause struct {
	Class client.Class `json:"class,omitempty" doc:"Only the records whose last failure had this class."`
}

// ExpectQuery is embedded in the input of a deletion.
type ExpectQuery struct {
	// Expect is text because huma cannot tell a parameter of zero from none.
	Expect string `query:"expect" pattern:"^[0-9]{1,18}$" patternDescription:"a whole number" doc:"Refuse if more than this many records or events would be deleted."`
}

func (q ExpectQuery) limit() *int64 {
	n, err := strconv.ParseInt(q.Expect, 10, 64)
	if err != nil {
		return nil // The pattern lets only an absent one get here.
	}
	return &n
}

// operator is the caller as the action log names them.
func (s *Server) operator(c *Caller) admin.Operator {
	o := admin.Operator{Namespace: c.Namespace.whole, Via: audit.ViaAPI, Logger: s.logger}
	if !s.config.Users.Open() {
		o.User = c.User.Name
	}
	return o
}

func operatorRoutes(s *Server) {
	action := func(verb audit.Verb, summary string) Route {
		return Route{Method: http.MethodPost, Path: subscriptionPath + "/" + string(verb), ID: string(verb), Summary: summary, Role: auth.Admin}
	}
	handle(s, action(audit.Pause, "Stop handing out, and keep collecting"), s.pausing(admin.Operator.Pause))
	handle(s, action(audit.Resume, "End a class's pause, or every pause"), s.pausing(admin.Operator.Resume))
	correctionRoutes(s)
	handle(s, action(audit.Discard, "Give up pending records and dead letters"), s.repairing(audit.Discard))
	handle(s, action(audit.Replay, "Deliver retained events again"), s.replay)
}

func (s *Server) pausing(act func(admin.Operator, context.Context, string, string) error,
) func(context.Context, *Caller, *input[pause]) (client.Stats, error) {
	return func(ctx context.Context, c *Caller, in *input[pause]) (client.Stats, error) {
		if err := act(s.operator(c), ctx, c.name, string(in.Body.Class)); err != nil {
			return client.Stats{}, err
		}
		stats, err := c.Namespace.Subscriptions.Stats(c.name)
		return admin.StatsShape(stats), err
	}
}

func (s *Server) repairing(verb audit.Verb) func(context.Context, *Caller, *input[client.Selection]) (client.Affected, error) {
	return func(ctx context.Context, c *Caller, in *input[client.Selection]) (client.Affected, error) {
		filter, err := filterOf(in.Body.Filter)
		if err != nil {
			return client.Affected{}, err
		}
		if reflect.ValueOf(filter).IsZero() && !in.Body.All {
			return client.Affected{}, invalid(`say what to %s: a filter (state, class, key, event_id, older_than, newer_than, from, to, type, version) or "all": true`, verb)
		}
		return s.operator(c).Repair(ctx, verb, c.name, filter, termsOf(in.Body))
	}
}

func termsOf(s client.Selection) admin.Terms {
	return admin.Terms{DryRun: s.DryRun, Expect: s.Expect, Mark: s.Mark}
}

func (s *Server) replay(ctx context.Context, c *Caller, in *input[client.Replay]) (client.Affected, error) {
	from, to, rangeErr := parseRange(in.Body.From, in.Body.To)
	key, keyErr := keyOf(in.Body.Key, in.Body.KeyBase64)
	if key == nil && in.Body.KeyBase64 != nil {
		keyErr = invalid("key_base64 is empty")
	}
	if err := cmp.Or(rangeErr, keyErr, admin.MayReplay(c.Namespace.whole, c.User, c.name)); err != nil {
		return client.Affected{}, err
	}
	terms := admin.Terms{DryRun: in.Body.DryRun, Expect: in.Body.Expect}
	count, err := s.operator(c).Replay(ctx, c.name, delivery.Replay{From: from, To: to, Key: key}, terms)
	return client.Affected{Count: count, DryRun: in.Body.DryRun}, err
}
