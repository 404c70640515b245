package rabbit

import (
	"maps"
	"math"
	"strconv"
	"time"

	"waybill/internal/core/ledger"
	"waybill/internal/protocol/amqp/wire"
)

// The outcomes of an ack, and of a reject with and without requeue.
var (
	Acked    = ledger.Outcome{Action: ledger.Ack}
	Requeued = ledger.Outcome{Action: ledger.Nack, Class: ledger.Rejected}
	Refused  = ledger.Outcome{Action: ledger.Nack, Class: ledger.InvalidPayload}
)

const (
	argConsumerTimeout  = "x-consumer-timeout"
	noteConsumerTimeout = notePrefix + argConsumerTimeout
)

// ConsumerSettings is what a consumer's arguments add up to.
type ConsumerSettings struct {
	Rendering Rendering
	Priority  int
	// Timeout is zero unless the consumer has one of its own.
	Timeout time.Duration
}

var consumerArguments = arguments[ConsumerSettings]{
	{name: "x-priority", refusesVoid: true, apply: typed(integerIn(math.MinInt, math.MaxInt), func(s *ConsumerSettings, n int64) { s.Priority = int(n) })},
	{name: "x-idempotency-key", apply: typed(boolean, func(s *ConsumerSettings, on bool) { s.Rendering.alwaysKeyed = on })},
}

// ConsumerSettings reads the arguments of a consumer of q.
func (v Vhost) ConsumerSettings(q *Queue, given wire.Table) (ConsumerSettings, error) {
	r := v.QueueNamed(q.Name)
	settings := ConsumerSettings{Rendering: q.Rendering(), Timeout: v.givenTimeout(given, r)}
	err := consumerArguments.apply(&settings, given, r)
	if q.SingleActive && q.IsClassic() {
		// Only a quorum queue's active consumer gives way to a higher priority.
		settings.Priority = 0
	}
	return settings, err
}

// givenTimeout is zero unless the arguments hold a timeout. Like RabbitMQ, it refuses no value.
func (v Vhost) givenTimeout(given wire.Table, r Resource) time.Duration {
	value, set := lookUp(given, argConsumerTimeout)
	if !set {
		return 0
	}
	timeout, err := millisecondsFrom(1)(value)
	if err != nil {
		v.Operator.Logger.Warn(argConsumerTimeout+" is ignored", "namespace", v.ns().Name(), "queue", r.name, "error", err)
	}
	return timeout
}

// adoptTimeout gives a queue that exists the timeout of a repeated declaration. A user who may not
// change the queue is not refused for it, since any user may declare what exists.
func (v Vhost) adoptTimeout(notes *map[string]string, wanted *queueSettings) {
	timeout := wanted.Notes[noteConsumerTimeout]
	if timeout == "" || v.requireOn(roleToChange(&wanted.Subscription), &wanted.Subscription) != nil {
		return
	}
	adopted := map[string]string{}
	maps.Copy(adopted, *notes)
	adopted[noteConsumerTimeout], *notes = timeout, adopted
}

// ConsumerTimeout is the lower of the queue's own and its policy's. Zero is none.
func (q *Queue) ConsumerTimeout() time.Duration {
	own := q.ownTimeout()
	if text, set := q.Notes[policyPrefix+argConsumerTimeout]; set {
		ms, _ := strconv.ParseInt(text, 10, 64)
		if byPolicy := time.Duration(ms) * time.Millisecond; own == 0 || byPolicy < own {
			return byPolicy
		}
	}
	return own
}

func (q *Queue) ownTimeout() (timeout time.Duration) {
	if text, set := q.Notes[noteConsumerTimeout]; set {
		timeout, _ = time.ParseDuration(text)
	}
	return timeout
}
