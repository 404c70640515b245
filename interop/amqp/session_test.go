package amqp_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	patience     = 45 * time.Second
	pollInterval = 5 * time.Millisecond
)

// session is one run of a scenario against one broker.
type session struct {
	t           *testing.T
	broker, url string
	// prefix keeps the scenario's names apart from those of the others.
	prefix string
	conn   *amqp.Connection
	// ch is in confirm mode.
	ch   *amqp.Channel
	seen []string
}

func newSession(t *testing.T, broker, url, name string) *session {
	s := &session{t: t, broker: broker, url: url, prefix: strings.ReplaceAll(name, " ", "-") + "."}
	s.conn = s.dial()
	s.ch = s.confirming()
	return s
}

func observe(t *testing.T, broker, url, name string, run scenario) []string {
	s := newSession(t, broker, url, name)
	defer s.conn.Close()
	run(s)
	return s.seen
}

func (s *session) see(values ...any) {
	line := strings.TrimSuffix(fmt.Sprintln(values...), "\n")
	s.seen = append(s.seen, strings.ReplaceAll(line, s.prefix, ""))
}

func (s *session) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s: %v\nafter:\n%s", s.broker, err, strings.Join(s.seen, "\n"))
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (s *session) name(short string) string { return s.prefix + short }

func (s *session) dial() *amqp.Connection {
	s.t.Helper()
	conn, err := amqp.DialConfig(s.url, amqp.Config{Heartbeat: time.Minute})
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *session) channelOn(conn *amqp.Connection) *amqp.Channel {
	s.t.Helper()
	ch, err := conn.Channel()
	s.must(err)
	return ch
}

func (s *session) channel() *amqp.Channel { return s.channelOn(s.conn) }

func (s *session) confirming() *amqp.Channel {
	ch := s.channel()
	s.must(ch.Confirm(false))
	return ch
}

// queue declares a durable queue and binds it to each exchange and key that follow in pairs.
func (s *session) queue(short string, args amqp.Table, bindings ...string) string {
	s.t.Helper()
	name := s.name(short)
	s.must(errorOf(s.ch.QueueDeclare(name, true, false, false, false, args)))
	for i := 0; i < len(bindings); i += 2 {
		s.must(s.ch.QueueBind(name, bindings[i+1], bindings[i], false, nil))
	}
	return name
}

func (s *session) exchange(short, kind string, args amqp.Table) string {
	s.t.Helper()
	s.must(s.ch.ExchangeDeclare(s.name(short), kind, true, false, false, false, args))
	return s.name(short)
}

// publish waits for the confirm, and reports whether it was an ack.
func (s *session) publish(exchange, key string, m amqp.Publishing) bool {
	s.t.Helper()
	confirm, err := s.ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
	s.must(err)
	await(s, confirm.Done())
	return confirm.Acked()
}

func text(body string) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), DeliveryMode: amqp.Persistent}
}

func withHeaders(body string, headers amqp.Table) amqp.Publishing {
	m := text(body)
	m.Headers = headers
	return m
}

func (s *session) send(queue string, bodies ...string) {
	s.t.Helper()
	for _, body := range bodies {
		if !s.publish("", queue, text(body)) {
			s.must(fmt.Errorf("%q was refused", body))
		}
	}
}

func await[T any](s *session, from <-chan T) (value T) {
	s.t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		s.must(fmt.Errorf("no %T came", value))
	}
	return value
}

func (s *session) eventually(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			s.must(errors.New("never saw " + what))
		}
	}
}

func (s *session) inspect(queue string) amqp.Queue {
	s.t.Helper()
	q, err := s.ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	s.must(err)
	return q
}

// settlesAt waits for a queue to hold that many ready messages, and then looks once more.
func (s *session) settlesAt(queue string, ready int) {
	s.t.Helper()
	s.eventually(fmt.Sprint(ready, " messages in ", queue), func() bool { return s.inspect(queue).Messages == ready })
	s.see(queue, "holds", s.inspect(queue).Messages)
}

// get waits for a message, and leaves it unacknowledged on ch.
func (s *session) get(ch *amqp.Channel, queue string) (d amqp.Delivery) {
	s.t.Helper()
	s.eventually("a message in "+queue, func() (got bool) {
		var err error
		d, got, err = ch.Get(queue, false)
		s.must(err)
		return got
	})
	return d
}

// drain takes what the queues hold now, and writes down the bodies.
func (s *session) drain(queues ...string) {
	s.t.Helper()
	for _, queue := range queues {
		s.see(queue, s.takeAll(queue))
	}
}

func (s *session) takeAll(queue string) (bodies []string) {
	s.t.Helper()
	for {
		d, got, err := s.ch.Get(queue, true)
		if s.must(err); !got {
			return bodies
		}
		bodies = append(bodies, string(d.Body))
	}
}

func (s *session) consume(ch *amqp.Channel, queue, tag string, args amqp.Table) <-chan amqp.Delivery {
	s.t.Helper()
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, args)
	s.must(err)
	return deliveries
}

// receive waits for n deliveries, writes them down, and returns the last.
func (s *session) receive(from <-chan amqp.Delivery, n int) (d amqp.Delivery) {
	s.t.Helper()
	for range n {
		d = await(s, from)
		s.seeDelivery(d)
	}
	return d
}

func (s *session) seeDelivery(d amqp.Delivery) {
	s.see(fmt.Sprintf("%q tag %d from %q by %q redelivered %v %s", d.Body, d.DeliveryTag, d.Exchange, d.RoutingKey, d.Redelivered, describe(d.Headers)))
}

// describe shows a value with its type. Times are the broker's own, so only their presence counts.
func describe(value any) string {
	switch v := value.(type) {
	case amqp.Table:
		shown := map[string]string{}
		for name, field := range v {
			shown[name] = describe(field)
		}
		return fmt.Sprint(shown)
	case []any:
		var shown []string
		for _, item := range v {
			shown = append(shown, describe(item))
		}
		return fmt.Sprint(shown)
	case time.Time:
		return "time"
	}
	return fmt.Sprintf("%T(%[1]v)", value)
}

// try runs something on a connection of its own, and writes down how that ended: well, or with
// which code and for which method the broker closed the channel or the connection.
func (s *session) try(what string, attempt func(ch *amqp.Channel) error) {
	s.t.Helper()
	conn, tap := s.dialTapped()
	defer conn.Close()
	ch := s.channelOn(conn)
	err := attempt(ch)
	if err == nil {
		// A refusal of something that has no answer shows in the next thing that has one.
		err = ch.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil)
	}
	if err == nil {
		s.see(what+":", "ok")
	} else {
		s.see(what+":", await(s, tap.closes))
	}
}

func (s *session) exists(queue string) bool {
	ch := s.channel()
	defer ch.Close()
	return errorOf(ch.QueueDeclarePassive(queue, false, false, false, false, nil)) == nil
}

func (s *session) vanishes(queue string) {
	s.t.Helper()
	s.eventually(queue+" go", func() bool { return !s.exists(queue) })
	s.see(queue, "is gone")
}
