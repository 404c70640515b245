package server

import (
	"net"
	"time"

	"waybill/internal/bridge"
	"waybill/internal/bridge/kafka"
	"waybill/internal/bridge/outbox"
	"waybill/internal/bridge/rabbitmq"
	"waybill/internal/bridge/sqs"
	"waybill/internal/broker/catalog"
	"waybill/internal/push"
)

const bridgeDialTimeout = 10 * time.Second

// sourceReaders is by kind.
var sourceReaders = map[string]bridge.Reader{"kafka": kafka.Read, "rabbitmq": rabbitmq.Read, "sqs": sqs.Read, "outbox": outbox.Read}

// openDestination opens every kind of push.
func openDestination(guard push.Guard) push.Opener {
	http, dial := push.HTTP(guard, nil), guardedDial(guard)
	return func(subscription catalog.Subscription) (push.Destination, error) {
		switch p := subscription.Push; {
		case p.Kafka != nil:
			return kafka.Open(subscription, dial)
		case p.RabbitMQ != nil:
			return rabbitmq.Open(subscription, dial)
		case p.SQS != nil:
			return sqs.Open(subscription, dial)
		}
		return http(subscription)
	}
}

// guardedDial holds bridges to the addresses that push may reach.
func guardedDial(guard push.Guard) bridge.Dial {
	return (&net.Dialer{Timeout: bridgeDialTimeout, Control: guard.Control}).DialContext
}
