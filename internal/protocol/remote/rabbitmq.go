package remote

import (
	"cmp"
	"fmt"
)

// MaxAMQPNameBytes is the most that AMQP's short string holds.
const MaxAMQPNameBytes = 255

// RabbitMQ is a virtual host, and a login to it.
type RabbitMQ struct {
	URL string `json:"url"`
	TLS *TLS   `json:"tls,omitempty"`
}

// Kind implements Remote.
func (*RabbitMQ) Kind() string { return "rabbitmq" }

func (r *RabbitMQ) String() string { return withoutCredentials(r.URL) }

// Validate implements Remote.
func (r *RabbitMQ) Validate() error {
	u, err := parseURL("url", r.URL, "amqp", "amqps")
	if err != nil {
		return err
	}
	return cmp.Or(allowParameters("url", u, "heartbeat"), r.TLS.validate(u.Scheme == "amqps"))
}

// Credentials implements Remote.
func (r *RabbitMQ) Credentials() Credentials {
	return Credentials{URL: &r.URL, Secrets: r.TLS.secrets()}
}

// CheckAMQPName checks a queue's or an exchange's name, or a routing key.
func CheckAMQPName(field, name string) error {
	if len(name) > MaxAMQPNameBytes {
		return fmt.Errorf("%s has %d bytes, and the limit is %d", field, len(name), MaxAMQPNameBytes)
	}
	return CheckText(field, name)
}

// RabbitMQExchange is where to publish. No Exchange means the default one, and no RoutingKey
// the event's type.
type RabbitMQExchange struct {
	RabbitMQ
	Exchange   string `json:"exchange,omitempty"`
	RoutingKey string `json:"routing_key,omitempty"`
}

func (r *RabbitMQExchange) String() string {
	if r.Exchange == "" {
		return fmt.Sprintf("RabbitMQ queue %s at %s", r.RoutingKey, &r.RabbitMQ)
	}
	return fmt.Sprintf("RabbitMQ exchange %s at %s", r.Exchange, &r.RabbitMQ)
}

// Validate implements Remote.
func (r *RabbitMQExchange) Validate() error {
	return cmp.Or(
		r.RabbitMQ.Validate(),
		Require("exchange, or a queue's name as routing_key,", r.Exchange+r.RoutingKey),
		CheckAMQPName("exchange", r.Exchange),
		CheckAMQPName("routing_key", r.RoutingKey),
	)
}
