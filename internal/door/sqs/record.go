package sqs

import "waybill/internal/audit"

// record logs an action that took messages out of a queue. It is too late to fail the request.
func (c *call) record(verb audit.Verb, queue, detail string, count int64) {
	action := audit.Action{Via: "sqs", Verb: verb, Subscription: queue, Detail: detail, Count: count}
	if !c.Users.Open() {
		action.User = c.user.Name
	}
	if err := audit.Record(c.ctx, c.ns, action); err != nil {
		c.Logger.Error("an operator's action was not recorded", "action", verb, "user", c.user, "error", err)
	}
}
