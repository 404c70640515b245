package amqp

// What clients write.
const (
	argQueueType          = "x-queue-type"
	argDeadLetterExchange = "x-dead-letter-exchange"
	argDeadLetterKey      = "x-dead-letter-routing-key"
	argDelayedType        = "x-delayed-type"
	delayedKind           = "x-delayed-message"
	argIdempotencyKey     = "x-idempotency-key"
	argStreamOffset       = "x-stream-offset"
	argConsumerTimeout    = "x-consumer-timeout"
	noteConsumerTimeout   = "amqp.x-consumer-timeout"
	headerKey             = "waybill-key"
	headerVersion         = "waybill-version"
	headerDelay           = "waybill-delay"
	headerTombstone       = "waybill-tombstone"
	headerIdempotencyKey  = "waybill-idempotency-key"
	headerMessageID       = "amqp-message-id"
	quorum                = "quorum"
	stream                = "stream"
)
