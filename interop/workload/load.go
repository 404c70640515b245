// Package workload keeps real clients at work on a server, records in a history what they did and were told, and has that
// checked in the end. It knows nothing of how the server is broken meanwhile.
package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/history"
)

const (
	// OrdersTopic keeps everything, so that its log can be read in the end.
	OrdersTopic = "orders"
	// scansTopic keeps next to nothing, so retention is always at work under scansQueue.
	scansTopic = "scans"

	HTTPQueue = "over-http"
	amqpQueue = "over-amqp"
	sqsQueue  = "over-sqs.fifo"
	PushQueue = "pushed"
	// pickyQueue makes dead letters, which hold their keys until a redrive.
	pickyQueue    = "picky"
	ReplayedQueue = "replayed"
	scansQueue    = "scans"
	kafkaReader   = "a Kafka consumer"
	finalReader   = "the log in the end"

	// auditedType is the share of the orders that ReplayedQueue and pickyQueue take.
	auditedType = "audited"

	keysPerProducer = 12
	// Nothing may expire because the clock jumps.
	longerThanAnyJump = "365d"
)

// Doors are a server's addresses.
type Doors struct{ HTTP, AMQP, Kafka, SQS string }

// DoorsOf is Config.Doors for one server.
func DoorsOf(w *harness.Waybill) func() Doors {
	return func() Doors { return Doors{w.HTTP, w.AMQP, w.Kafka, w.SQS} }
}

// Config describes a load.
type Config struct {
	// Seed fixes the events, but not the timing.
	Seed uint64
	// Doors is asked for each new connection, as a load balancer would be.
	Doors func() Doors
	// User and Secret are for a server that has users. The clients of the four doors send them, and the parts may not.
	User, Secret string
	// Parts are what runs beside the clients of the four doors.
	Parts []Part
	// CallTimeout is how long a client waits on a silent connection. It is 10 s unless set, which is longer than any stall.
	CallTimeout time.Duration
	// FollowKafkaMetadata has Kafka clients dial the address that the server names, and so go around Doors and the Network.
	FollowKafkaMetadata bool
	// Counts, if set, is told what the load did and what it reached.
	Counts *Counts
	Tamper Tamper
}

// Load is real clients on every door and a push receiver, all writing one history.
type Load struct {
	*history.History
	Config
	Network *Network
	// Admin goes straight to the server, and every other client through the Network.
	Admin *client.Client

	t      *testing.T
	routed Doors
	http   *client.Client
	pacing atomic.Pointer[pacing]

	consuming, producing context.Context
	stopConsuming        func()
	StopProducing        func()
	consumers, producers sync.WaitGroup
	healed               atomic.Bool
	// confirmed counts publishes by door, and settled the acks that workers made.
	confirmed map[string]*atomic.Int64
	settled   atomic.Int64
	kafkaRead atomic.Int64
	// transfers is nil in a load that has no transactions.
	transfers *transfers
}

// parcel is one event. A spoiled one is sent in a way that its door must refuse.
type parcel struct {
	topic, key, kind, name string
	body                   []byte
	spoiled                bool
}

// sender gives up only when it is unsafe to try again, or when the load stops.
type sender func(parcel) history.Outcome

// New declares the topics and subscriptions of the four doors' clients, and starts none of them.
func New(t *testing.T, config Config) *Load {
	config.CallTimeout = cmp.Or(config.CallTimeout, 10*time.Second)
	config.Counts = cmp.Or(config.Counts, &Counts{})
	l := &Load{History: &history.History{}, Config: config, Network: newNetwork(t), t: t, confirmed: map[string]*atomic.Int64{}}
	l.SetPace(Pace)
	l.routed = Doors{
		HTTP:  l.Network.route(func() string { return l.Doors().HTTP }, true),
		AMQP:  l.Network.route(func() string { return l.Doors().AMQP }, true),
		Kafka: l.Network.route(func() string { return l.Doors().Kafka }, true),
		SQS:   l.Network.route(func() string { return l.Doors().SQS }, true),
	}
	l.Admin = l.newClient(l.routed.HTTP, &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, l.Doors().HTTP)
	}})
	l.http = l.newClient(l.routed.HTTP, l.Tamper.transport(&http.Transport{MaxIdleConnsPerHost: 16}))
	consuming, stopConsuming := context.WithCancel(context.Background())
	producing, StopProducing := context.WithCancel(consuming)
	l.consuming, l.stopConsuming = consuming, func() { stopConsuming(); l.consumers.Wait() }
	l.producing, l.StopProducing = producing, func() { StopProducing(); l.producers.Wait() }
	t.Cleanup(func() { l.StopProducing(); l.stopConsuming() })
	l.declare()
	return l
}

func (l *Load) newClient(address string, transport http.RoundTripper) *client.Client {
	c, err := client.New("http://"+address, client.Options{Secret: l.Secret, RetryFor: -1, HTTPClient: &http.Client{Transport: transport, Timeout: l.CallTimeout}})
	must(l.t, err)
	l.t.Cleanup(c.Close)
	return c
}

type object = map[string]any

func (l *Load) declare() {
	must(l.t, errors.Join(
		l.Admin.Do(l.consuming, http.MethodPut, "/v1/topics/"+OrdersTopic,
			object{"partitions": 3, "retention": "forever", "dedup_window": longerThanAnyJump}, nil),
		l.Admin.Do(l.consuming, http.MethodPut, "/v1/topics/"+scansTopic,
			object{"retention": "1ms", "dedup_window": longerThanAnyJump}, nil),
	))
	l.declareSQS()
	orders, audited := []object{{"topic": OrdersTopic}}, []object{{"topic": OrdersTopic, "pattern": auditedType}}
	for name, settings := range map[string]object{
		HTTPQueue:     {"bindings": orders},
		amqpQueue:     {"bindings": orders},
		sqsQueue:      {"bindings": orders, "ttl": nil, "inbox": object{"dedup_window": longerThanAnyJump}},
		PushQueue:     {"bindings": orders, "push": object{"url": l.startReceiver(), "timeout": "1s", "breaker_failures": -1}},
		pickyQueue:    {"bindings": audited},
		ReplayedQueue: {"bindings": audited},
		scansQueue:    {"bindings": []object{{"topic": scansTopic}}, "record_retention": "0s"},
	} {
		settings["retry"] = object{"initial": "2ms", "max": "10ms", "max_age": "forever"}
		if name != scansQueue {
			settings["record_retention"] = longerThanAnyJump
		}
		method := http.MethodPatch
		if name != sqsQueue {
			method, settings["lease"] = http.MethodPut, "400ms"
		}
		must(l.t, l.Admin.Do(l.consuming, method, "/v1/subscriptions/"+name, settings, nil))
	}
}

// Start starts every client, and returns once each has been served. The server must stay up until then.
func (l *Load) Start() {
	l.StartConsumers()
	l.StartProducers()
	l.StartParts()
	l.AwaitConfirms(2)
}

// Context ends when the last clients stop.
func (l *Load) Context() context.Context { return l.consuming }

// Heal stops workers from failing deliveries on purpose.
func (l *Load) Heal() { l.healed.Store(true) }

// StartProducers starts a publisher on each door.
func (l *Load) StartProducers() {
	l.produce("http", OrdersTopic, l.sendHTTP)
	l.produce("scanner", scansTopic, l.sendHTTP)
	l.produce("amqp", OrdersTopic, l.amqpSender())
	l.produce("kafka", OrdersTopic, l.kafkaSender())
	l.produce("sqs", "", l.sqsSender())
}

// StartConsumers starts the workers of each door.
func (l *Load) StartConsumers() {
	for _, queue := range []string{HTTPQueue, HTTPQueue, pickyQueue, ReplayedQueue, scansQueue} {
		l.consumers.Go(func() { l.workHTTP(queue) })
	}
	l.consumers.Go(l.workAMQP)
	l.consumers.Go(l.workAMQP)
	l.consumers.Go(l.workSQS)
	kafka := l.kafkaConsumer()
	l.consumers.Go(func() { l.readKafka(kafka, kafkaReader, &l.kafkaRead) })
}

func (l *Load) produce(door, topic string, send sender) {
	confirmed := &atomic.Int64{}
	l.confirmed[door] = confirmed
	random := rand.New(rand.NewPCG(l.Seed, uint64(len(l.confirmed))))
	l.producers.Go(func() {
		for n := 1; l.rest(l.producing); n++ {
			p := parcel{topic: topic, key: fmt.Sprint(door, random.IntN(keysPerProducer)), kind: "plain", spoiled: n%25 == 5}
			if n%4 == 0 {
				p.kind = auditedType
			}
			p.name = fmt.Sprintf("%s/%d", p.key, n)
			p.body = bodyOf(p.name)
			publish := l.BeginPublish(history.Publish{Door: door, Key: p.key, Body: p.name, Readers: p.readers()})
			outcome := send(p)
			if l.End(&publish.Span, outcome); outcome == history.Done {
				confirmed.Add(1)
			}
		}
	})
}

func (p parcel) readers() []string {
	switch p.topic {
	case "":
		return []string{sqsQueue}
	case scansTopic:
		return []string{scansQueue}
	case paymentsTopic:
		return []string{clearingQueue}
	}
	readers := []string{HTTPQueue, amqpQueue, sqsQueue, PushQueue, kafkaReader, finalReader}
	if p.kind == auditedType {
		readers = append(readers, pickyQueue, ReplayedQueue)
	}
	return readers
}

// bodyOf repeats the name, so that any changed byte shows. The sizes straddle those from which
// the store keeps a value in a blob file, and in a bulk file.
func bodyOf(name string) []byte {
	times := []int{1, 10, 100, 800}[(name[len(name)-1]-'0')%4]
	return []byte(strings.Repeat(name+" ", times))
}

// nameOf is the inverse of bodyOf. Any other body gives a name that nobody sent.
func nameOf(body []byte) string {
	name, _, _ := strings.Cut(string(body), " ")
	if name == "" || string(bodyOf(name)) != string(body) {
		return fmt.Sprintf("garbled: %.60q", body)
	}
	return name
}

// fumbles decides whether a worker fails a delivery on purpose.
func (l *Load) fumbles() bool { return !l.healed.Load() && rand.IntN(12) == 0 }

func (l *Load) ack(d history.Delivery) *history.Ack {
	l.settled.Add(1)
	return l.BeginAck(d)
}
