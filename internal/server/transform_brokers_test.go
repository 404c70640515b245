package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
	"waybill/internal/broker"
)

// The server's own doors stand in for the other brokers.
func TestATransformGivesTheBodyThatAnotherBrokerIsSent(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	s, c := startLocal(t, LocalSettings(t.TempDir()))
	put := func(path, format string, args ...any) {
		t.Helper()
		succeed(t, c.Do(t.Context(), http.MethodPut, "/v1/"+path, json.RawMessage(fmt.Sprintf(format, args...)), nil))
	}
	put("topics/orders", `{}`)
	put("topics/far", `{}`)
	put("subscriptions/kafka", `{"bindings": [{"topic": "far"}]}`)
	put("subscriptions/rabbitmq", `{}`)
	put("subscriptions/sqs", `{}`)
	overAMQP := "amqp://guest:guest@" + s.Addr(broker.DoorAMQP)
	destinations := map[string]string{
		"kafka":    fmt.Sprintf(`{"brokers": [%q], "topic": "far"}`, s.Addr(broker.DoorKafka)),
		"rabbitmq": fmt.Sprintf(`{"url": %q, "routing_key": "rabbitmq"}`, overAMQP),
		"sqs": fmt.Sprintf(`{"queue_url": "http://%s/000000000000/sqs", "region": "us-east-1", "access_key_id": "dummy", "secret_access_key": "dummy"}`,
			s.Addr(broker.DoorSQS)),
	}
	for kind, destination := range destinations {
		put("subscriptions/to-"+kind, `{"bindings": [{"topic": "orders"}], "push": {%q: %s, "transform": "'total ' + string(body.total)"}}`, kind, destination)
	}

	// An event from AMQP has properties of its own, which describe the body that it came with.
	conn, err := amqp.Dial(overAMQP)
	succeed(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	succeed(t, err)
	succeed(t, ch.Publish("orders", "paid", false, false, amqp.Publishing{ContentType: "application/json", Body: []byte(`{"total": "12", "card": "4111"}`)}))
	for kind := range destinations {
		got, err := c.Receive(t.Context(), kind, client.ReceiveOptions{Wait: client.Duration(20 * time.Second)})
		if succeed(t, err); len(got) != 1 {
			t.Fatalf("%s got %v", kind, got)
		}
		if string(got[0].Body) != "total 12" || got[0].ContentType == "application/json" {
			t.Errorf("%s got %s, as %s", kind, got[0].Body, got[0].ContentType)
		}
	}
}
