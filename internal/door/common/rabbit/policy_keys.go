package rabbit

import (
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker/catalog"
	"waybill/internal/protocol/amqp/wire"
)

// policyKey is a key of a policy's definition.
type policyKey struct {
	name string
	// argument is the one with the same effect, or empty if the key has none here.
	argument string
	// only lists the queue types that take it; nil is all. As in RabbitMQ, the whole policy passes over the others.
	only []string
	// wins reports whether the policy's value beats a queue's own argument. Without it the argument wins.
	wins func(queueType string, policy, own wire.Value) bool
	// carry copies the settings that the key decides.
	carry func(to, from *queueSettings)
}

var policyKeys = []policyKey{
	{name: "alternate-exchange", argument: argAlternate},
	{name: "consumer-timeout", argument: argConsumerTimeout},
	{"message-ttl", "x-message-ttl", notStream, isLower, func(to, from *queueSettings) { to.TTL, to.HasTTL = from.TTL, from.HasTTL }},
	{"expires", "x-expires", notStream, isLower, func(to, from *queueSettings) { to.IdleExpiry = from.IdleExpiry }},
	{"max-length", "x-max-length", notStream, isLower, func(to, from *queueSettings) { to.limit.Count = from.limit.Count }},
	{"max-length-bytes", "x-max-length-bytes", nil, isLower, func(to, from *queueSettings) {
		to.limit.Bytes, to.retention.Bytes = from.limit.Bytes, from.retention.Bytes
	}},
	{"overflow", "x-overflow", notStream, unlessClassic, func(to, from *queueSettings) { to.limit.Overflow = from.limit.Overflow }},
	{"dead-letter-exchange", argDeadLetterExchange, notStream, nil, carryForward},
	{"dead-letter-routing-key", argDeadLetterKey, notStream, nil, carryForward},
	{"delivery-limit", "x-delivery-limit", quorumOnly, isLower, func(to, from *queueSettings) { to.Retry.MaxAttempts = from.Retry.MaxAttempts }},
	{"max-age", "x-max-age", streamOnly, unlessClassic, func(to, from *queueSettings) { to.retention.Age = from.retention.Age }},

	{name: "queue-mode", only: classicOnly},
	{name: "dead-letter-strategy", only: quorumOnly},
	{name: "target-group-size", only: quorumOnly},
	{name: "max-in-memory-length", only: quorumOnly},
	{name: "max-in-memory-bytes", only: quorumOnly},
	{name: "initial-cluster-size", only: streamOnly},
	{name: "stream-max-segment-size-bytes", only: streamOnly},
}

// isLower takes a negative limit as none. A stream always follows its policy.
func isLower(queueType string, policy, own wire.Value) bool {
	limit, _ := policy.Int()
	ownLimit, _ := own.Int()
	return queueType == stream || uint64(limit) < uint64(ownLimit)
}

func unlessClassic(queueType string, _, _ wire.Value) bool { return queueType != classic }

func carryForward(to, from *queueSettings) { to.Forward = from.Forward }

func (key policyKey) suits(queueType string) bool {
	return key.only == nil || slices.Contains(key.only, queueType)
}

func (key policyKey) affects(kind string) bool {
	if kind == anExchange || key.argument == argAlternate {
		return kind == anExchange && key.argument == argAlternate
	}
	return key.argument != "" && key.suits(kind)
}

func (key policyKey) check(value wire.Value) (err error) {
	switch key.argument {
	case argAlternate, argDeadLetterKey:
		_, err = shortText(value)
	case argConsumerTimeout:
		_, err = millisecondsFrom(1)(value)
	default:
		i := slices.IndexFunc(queueArguments, func(a argument[queueSettings]) bool { return a.name == key.argument })
		err = queueArguments[i].apply(&queueSettings{}, value)
	}
	return err
}

// policyFor gives the one policy that applies, or nil.
func (r *rules) policyFor(name, kind string) *policy {
	if i := slices.IndexFunc(r.policies, func(p *policy) bool { return p.matches(name, kind) }); i >= 0 {
		return r.policies[i]
	}
	return nil
}

// withPolicy returns notes that have p, which may be nil, in place of any other policy.
func withPolicy(notes map[string]string, p *policy) map[string]string {
	if p == nil && notes[notePolicy] == "" {
		return notes
	}
	changed := map[string]string{}
	maps.Copy(changed, notes)
	maps.DeleteFunc(changed, func(name, _ string) bool { return strings.HasPrefix(name, notePolicy) })
	if p != nil {
		changed[notePolicy] = p.Name
		for argument, text := range p.values {
			changed[policyPrefix+argument] = text
		}
	}
	return changed
}

func policyValueChanged(argument string, before, after map[string]string) bool {
	was, had := before[policyPrefix+argument]
	is, has := after[policyPrefix+argument]
	return was != is || had != has
}

// shapeQueue puts a queue, new or old, under the policy that applies to it now. It sets only what the
// change of policy bears on, so a setting that came by another way stays until a policy names it.
func (r *rules) shapeQueue(q *queueSettings) {
	before, kind := q.Notes, queueType(&q.Subscription)
	if q.Notes = withPolicy(before, r.policyFor(q.Name, kind)); maps.Equal(before, q.Notes) {
		return
	}
	wanted := notedSettings(q.Notes, kind)
	if q.limit = wanted.limit; q.Limit != nil {
		q.limit = *q.Limit
	}
	for _, key := range policyKeys {
		if key.carry != nil && policyValueChanged(key.argument, before, q.Notes) {
			key.carry(q, &wanted)
		}
	}
	q.storeLimit()
}

// notedSettings is what a queue's arguments and its policy add up to.
func notedSettings(notes map[string]string, queueType string) queueSettings {
	own, byPolicy := queueArguments.noted(notes, notePrefix), queueArguments.noted(notes, policyPrefix)
	var winners wire.Table
	for _, key := range policyKeys {
		value, inPolicy := byPolicy.Get(key.argument)
		if ownValue, declared := own.Get(key.argument); inPolicy && (!declared || key.wins != nil && key.wins(queueType, value, ownValue)) {
			winners = winners.With(key.argument, value)
		}
	}
	// Of two values with one name, the first is the one read.
	values, q := append(winners, own...), newQueueSettings("", queueType)
	for _, a := range queueArguments {
		if value, set := values.Get(a.name); set {
			// Each was checked when it was given. A dead-letter routing key with no exchange fails, and does nothing.
			_ = a.apply(&q, value)
		}
	}
	return q
}

func (r *rules) shapeStream(log *catalog.Topic) {
	q := queueSettings{Subscription: catalog.Subscription{Name: strings.TrimPrefix(log.Name, streamPrefix), Notes: log.Notes}, retention: log.Retention}
	r.shapeQueue(&q)
	log.Retention, log.Notes = q.retention, q.Notes
}

func (r *rules) shapeExchange(topic *catalog.Topic) {
	before := topic.Notes
	topic.Notes = withPolicy(before, r.policyFor(topic.Name, anExchange))
	if _, declared := before[notePrefix+argAlternate]; !declared && policyValueChanged(argAlternate, before, topic.Notes) {
		topic.Alternate = topic.Notes[policyPrefix+argAlternate]
	}
}
