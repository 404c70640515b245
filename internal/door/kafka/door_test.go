package kafka

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	wire "waybill/internal/door/kafka/kafkatest"
)

// rig is a door on the real engine, with the topic "orders" of four partitions.
type rig struct {
	testing.TB
	door    *Server
	ns      *broker.Namespace
	address string
	log     logLines
}

// logLines keeps the first lines that the door logs.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func newRig(t testing.TB, cfg Config) *rig {
	if cfg.Directory == nil {
		cfg.Directory = brokertest.NewRegistry(t, broker.Options{})
	}
	r := serve(t, cfg)
	var err error
	r.ns, err = cfg.Directory.Namespace(t.Context(), broker.DefaultNamespace)
	r.check(err)
	_, err = r.ns.Topics.Put(t.Context(), "orders", func(t *catalog.Topic, _ bool) error {
		t.Partitions = 4
		return nil
	})
	r.check(err)
	return r
}

func serve(t testing.TB, cfg Config) *rig {
	r := &rig{TB: t, log: make(logLines, 100)}
	cfg.Logger = slog.New(slog.NewTextHandler(r.log, nil))
	r.door = New(cfg)
	r.address = r.listen(func(l net.Listener) net.Listener { return l })
	return r
}

func (r *rig) listen(wrap func(net.Listener) net.Listener) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	served := make(chan error, 1)
	go func() { served <- r.door.Serve(wrap(listener)) }()
	r.Cleanup(func() { r.check(errors.Join(r.door.Shutdown(context.Background()), <-served)) })
	return listener.Addr().String()
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantCode(what string, code int16, want string) {
	r.Helper()
	if got := wire.Code(code); got != want {
		r.Errorf("%s: got %s, want %s", what, got, want)
	}
}

func (r *rig) until(what string, happened func() bool) {
	r.Helper()
	for start := time.Now(); !happened(); time.Sleep(time.Millisecond) {
		if time.Since(start) > wire.Patience {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	r.until("the log says "+text, func() bool { return len(r.log) > 0 && strings.Contains(<-r.log, text) })
}

func (r *rig) connections() int {
	r.door.mu.Lock()
	defer r.door.mu.Unlock()
	return r.door.connections
}

func (r *rig) dial() *wire.Conn { return wire.Dial(r, r.address) }

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(r.address), kgo.DefaultProduceTopic("orders")}, opts...)...)
	r.check(err)
	r.Cleanup(client.Close)
	return client
}

func (r *rig) poll(client *kgo.Client, count int) (records []*kgo.Record) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), wire.Patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		r.check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func askFor(topic string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

func metadataOf(c *wire.Conn, topic string) *kmsg.MetadataResponse {
	return wire.Do[*kmsg.MetadataResponse](c, askFor(topic))
}
