package server

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"waybill/internal/bridge"
	"waybill/internal/bridge/kafka"
	"waybill/internal/bridge/rabbitmq"
	"waybill/internal/bridge/sqs"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
	"waybill/internal/push"
)

// The guard is in the dial that a bridge is given, so a bridge must have no other way out.
func TestBridgesConnectOnlyThroughTheirDial(t *testing.T) {
	own, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	defer own.Close()
	address := own.Addr().String()
	refuse := func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("refused by the guard")
	}

	cluster, host := remote.Kafka{Brokers: []string{address}, Topic: "t", TLS: &remote.TLS{}}, remote.RabbitMQ{URL: "amqps://" + address}
	queue := &remote.SQS{QueueURL: "http://" + address + "/1/q", AccessKeyID: "any", SecretAccessKey: "any"}
	ns := brokertest.Open(t, broker.Options{})
	var identity sqs.Identity
	openSQS := func(s catalog.Subscription, dial bridge.Dial) (push.Destination, error) {
		return identity.Open(ns.Name(), s, dial)
	}
	for _, kind := range []struct {
		source bridge.Source
		push   catalog.Push
		open   func(catalog.Subscription, bridge.Dial) (push.Destination, error)
	}{
		{bridge.Source{Kafka: &bridge.KafkaSource{Kafka: cluster}}, catalog.Push{Kafka: &cluster}, kafka.Open},
		{bridge.Source{RabbitMQ: &bridge.RabbitMQSource{RabbitMQ: host}}, catalog.Push{RabbitMQ: &remote.RabbitMQExchange{RabbitMQ: host}}, rabbitmq.Open},
		{bridge.Source{SQS: &bridge.SQSSource{SQS: *queue}}, catalog.Push{SQS: queue}, openSQS},
	} {
		read := sourceReaders(&identity)[kind.source.Upstream().Kind()]
		wantError(t, read(t.Context(), kind.source, bridge.NewSink(ns, kind.source, nil), refuse), "refused by the guard")

		destination, err := kind.open(catalog.Subscription{Name: "out", Push: &kind.push}, refuse)
		succeed(t, err)
		outcome := destination.Send(t.Context(), &delivery.Delivery{Event: &event.Event{}})
		destination.Close()
		if outcome.Class != ledger.Unavailable || !strings.Contains(outcome.Excerpt, "refused by the guard") {
			t.Errorf("%s: got %+v", kind.push.Bridge(), outcome)
		}
	}

	_, err = guardedDial(push.Guard{})(t.Context(), "tcp", address)
	wantError(t, err, "add its range to push.allow")
}
