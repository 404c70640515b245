package peers_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/peers"
)

func TestRabbitMQKeepsItsAddressAndDataOverARestart(t *testing.T) {
	r, err := peers.StartRabbitMQ(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer r.Kill()
	url := r.URL()
	declare := func(how func(*amqp.Channel, string, bool, bool, bool, bool, amqp.Table) (amqp.Queue, error)) {
		conn, err := amqp.Dial(url)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		ch, err := conn.Channel()
		if err == nil {
			_, err = how(ch, "kept", true, false, false, false, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	declare((*amqp.Channel).QueueDeclare)
	if err := r.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	declare((*amqp.Channel).QueueDeclarePassive)
}
