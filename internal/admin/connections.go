package admin

import (
	"cmp"
	"context"
	"fmt"

	"waybill/internal/access/connections"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// closeVerb is how the action log names the end of a client's connection.
const closeVerb audit.Verb = "close"

// CloseConnection ends one of the namespace's connections. reason may be empty.
func (o Operator) CloseConnection(ctx context.Context, among *connections.Registry, id, reason string) error {
	c := among.Find(o.Namespace.Name(), id)
	if c == nil {
		return errs.NotFound("connection", id)
	}
	if o.Namespace.IsStandIn() {
		// A client may be connected to a namespace that has yet to be made, and so has no action log.
		return broker.ErrStandIn
	}
	reason = cmp.Or(reason, "closed by an operator")
	c.Close(reason)
	action := audit.On(closeVerb, "connection", id)
	action.Detail = fmt.Sprintf("%s, user %s, from %s: %s", c.Door, c.User, c.Remote, reason)
	o.Record(ctx, action)
	return nil
}
