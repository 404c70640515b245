package client

// The doors that make topics and subscriptions, as MadeBy names them.
const (
	AMQP  = "amqp"
	Kafka = "kafka"
	SQS   = "sqs"
	SNS   = "sns"
)
