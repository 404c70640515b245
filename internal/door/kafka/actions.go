package kafka

import (
	"fmt"
	"strings"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
)

func (r *request) operator() admin.Operator {
	o := admin.Operator{Namespace: r.ns, Via: broker.DoorKafka, Logger: r.cfg.Logger}
	if !r.cfg.Users.Open() {
		o.User = r.user.Name
	}
	return o
}

func (r *request) recordOnTopic(verb audit.Verb, topic, detail string, events int64) {
	r.operator().Record(r.working, audit.Action{Verb: verb, Subject: "topic " + topic, Detail: detail, Count: events})
}

// describeShortening is empty unless the change of retention lets events go sooner.
func describeShortening(was, now catalog.Retention) string {
	var changes []string
	note := func(config string) {
		from, _ := configValue(&catalog.Topic{Retention: was}, config)
		to, _ := configValue(&catalog.Topic{Retention: now}, config)
		changes = append(changes, fmt.Sprintf("%s from %s to %s", config, from, to))
	}
	if now.Age != catalog.Forever && (was.Age == catalog.Forever || now.Age < was.Age) {
		note(retentionMs)
	}
	if now.Bytes > 0 && (was.Bytes <= 0 || now.Bytes < was.Bytes) {
		note(retentionBytes)
	}
	return strings.Join(changes, ", ")
}
