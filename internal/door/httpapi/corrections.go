package httpapi

import (
	"context"
	"encoding/hex"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// redrive is a selection, and perhaps a corrected body for the one dead letter that it names.
type redrive struct {
	client.Selection
	wire.ExactBody
}

type correctedBodyQuery struct {
	EventID string `query:"event_id" required:"true"`
}

func correctionRoutes(s *Server) {
	handle(s, Route{Method: http.MethodPost, Path: subscriptionPath + "/redrive", ID: string(audit.Redrive), Role: auth.Admin,
		Summary: "Make dead letters pending again, or one with a corrected body", carriesBody: true}, s.redrive)
	handle(s, Route{Method: http.MethodGet, Path: subscriptionPath + "/corrected-body", ID: "get-corrected-body", Role: auth.View,
		Summary: "Get the body that a subscription is given in place of an event's own"}, correctedBody)
}

func (s *Server) redrive(ctx context.Context, c *Caller, in *input[redrive]) (client.Affected, error) {
	body, err := in.Body.DecodeBody()
	if err != nil {
		return client.Affected{}, invalid("%v", err)
	}
	if body == nil {
		return s.repairing(audit.Redrive)(ctx, c, &input[client.Selection]{in.Body.Selection})
	}
	filter, err := filterOf(in.Body.Filter)
	if err != nil {
		return client.Affected{}, err
	}
	if err := admin.MayCorrect(c.Namespace.whole, c.User, c.name); err != nil {
		return client.Affected{}, err
	}
	return s.operator(c).Correct(ctx, c.name, filter, body, termsOf(in.Body.Selection))
}

func correctedBody(ctx context.Context, c *Caller, in *correctedBodyQuery) (wire.ExactBody, error) {
	id, err := event.ParseID(in.EventID)
	if err != nil {
		return wire.ExactBody{}, invalid("event_id %q is %v", in.EventID, err)
	}
	body, err := c.Namespace.Records.CorrectedBody(ctx, c.name, id)
	if err == nil {
		err = c.reserveReply(jsonCopies)(ctx, 1, len(body))
	}
	if err != nil {
		return wire.ExactBody{}, err
	}
	return wire.ExactBodyOf(body), nil
}

func correctionShape(c delivery.Correction) client.Correction {
	return client.Correction{
		At: c.At.UTC(), User: c.User, Via: c.Via, AfterAttempt: c.AfterAttempt,
		Bytes: c.Bytes, ReplacedBytes: c.ReplacedBytes, SHA256: hex.EncodeToString(c.SHA256),
	}
}
