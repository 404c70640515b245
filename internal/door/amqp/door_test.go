package amqp

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/delivery"
)

// What the door shares with RabbitMQ is tested beside RabbitMQ, in interop/amqp. These tests are
// for what is Waybill's own, and for what takes a look inside.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

type door struct {
	testing.TB
	server *Server
	ns     *broker.Namespace
	addr   string
}

func startDoor(t testing.TB, config Config, opts broker.Options) *door {
	t.Helper()
	d := &door{TB: t}
	if config.Directory == nil {
		config.Directory = brokertest.NewRegistry(t, opts)
		d.ns = must(config.Directory.Namespace(t.Context(), broker.DefaultNamespace))
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	d.server, d.addr = New(config), listener.Addr().String()
	served := make(chan error, 1)
	go func() { served <- d.server.Serve(listener) }()
	t.Cleanup(func() { d.check(errors.Join(d.server.Shutdown(context.Background()), <-served)) })
	return d
}

func startPlainDoor(t *testing.T) *door {
	t.Parallel()
	return startDoor(t, Config{}, broker.Options{})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func (d *door) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *door) dialAs(credentials, vhost string) (*amqp091.Connection, error) {
	conn, err := amqp091.DialConfig("amqp://"+credentials+"@"+d.addr+"/"+vhost, amqp091.Config{Heartbeat: patience})
	if err == nil {
		d.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (d *door) dial() *amqp091.Connection { return must(d.dialAs("guest:guest", "")) }

// testChannel is a channel in confirm mode.
type testChannel struct {
	*amqp091.Channel
	door *door
}

func (d *door) channel() testChannel { return d.channelOn(d.dial()) }

func (d *door) channelOn(conn *amqp091.Connection) testChannel {
	ch := must(conn.Channel())
	d.check(ch.Confirm(false))
	return testChannel{ch, d}
}

func (ch testChannel) declare(queue string, args amqp091.Table) error {
	return errorOf(ch.QueueDeclare(queue, true, false, false, false, args))
}

func (ch testChannel) send(exchange, key, body string, headers amqp091.Table) {
	ch.door.Helper()
	confirm := must(ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp091.Publishing{Body: []byte(body), Headers: headers}))
	if await(ch.door, confirm.Done()); !confirm.Acked() {
		ch.door.Fatalf("%q was not confirmed", body)
	}
}

// want gets the next message, which must have that body. An empty body stands for no message.
func (ch testChannel) want(queue, body string) amqp091.Delivery {
	ch.door.Helper()
	got, _, err := ch.Get(queue, false)
	if ch.door.check(err); string(got.Body) != body {
		ch.door.Fatalf("%s gave %q, want %q", queue, got.Body, body)
	}
	return got
}

// sync returns once the server has run all that was sent on the channel.
func (ch testChannel) sync() error { return ch.Flow(true) }

func await[T any](d *door, from <-chan T) (value T) {
	d.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		d.Fatalf("no %T came", value)
	}
	return value
}

func (d *door) eventually(what string, done func() bool) {
	d.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("never saw %s", what)
		}
	}
}

func (d *door) wantRefusal(err error, code replyCode, words string) {
	d.Helper()
	var refusal *amqp091.Error
	if !errors.As(err, &refusal) || refusal.Code != int(code) || !strings.Contains(refusal.Reason, words) {
		d.Errorf("got %v, want %d with %q", err, code, words)
	}
}

func (d *door) stats(queue string) delivery.Stats { return must(d.ns.Subscriptions.Stats(queue)) }
