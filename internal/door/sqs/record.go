package sqs

import (
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
)

func (c *call) operator() admin.Operator {
	o := admin.Operator{Namespace: c.ns, Via: broker.DoorSQS, Logger: c.Logger}
	if !c.Users.Open() {
		o.User = c.user.Name
	}
	return o
}

// record logs an action that took messages out of a queue, or changed which will stay there.
func (c *call) record(verb audit.Verb, queue, detail string, count int64) {
	c.operator().Record(c.ctx, audit.Action{Verb: verb, Subscription: queue, Detail: detail, Count: count})
}
