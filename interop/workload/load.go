// Package workload keeps real clients at work on a server, records in a history what they did and were told, and has that
// checked in the end. It knows nothing of how the server is broken meanwhile.
package workload

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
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
	finalReader   = history.FinalReader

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
	// IsDown, if set, keeps those clients from dialling a node that the load balancer has taken out.
	IsDown func(kafkaAddress string) bool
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
	transfers    *transfers
	erasures     erasures
	memberLeaves atomic.Bool

	// The parts that have started add to these. The audit reads those logs and books, after redriving those
	// subscriptions until every drain passes. It then runs the closings, which record what is left to record.
	started               []Part
	logs, books, redriven []string
	drains                []func() error
	closings              []func(context.Context)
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
	producing, stopProducing := context.WithCancel(consuming)
	l.consuming, l.stopConsuming = consuming, func() { stopConsuming(); l.consumers.Wait() }
	l.producing, l.StopProducing = producing, func() { stopProducing(); l.producers.Wait() }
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

var quickRetries = object{"initial": "2ms", "max": "10ms", "max_age": "forever"}

func (l *Load) declare() {
	l.declareTopic(OrdersTopic, object{"partitions": 3})
	l.declareTopic(scansTopic, object{"partitions": 1, "retention": "1ms"})
	audited := []object{{"topic": OrdersTopic, "pattern": auditedType}}
	l.declareQueue(HTTPQueue, OrdersTopic, nil)
	l.declareQueue(amqpQueue, OrdersTopic, nil)
	l.declareQueue(PushQueue, OrdersTopic, object{"push": object{"url": l.startReceiver(), "timeout": "1s", "breaker_failures": -1}})
	l.declareQueue(pickyQueue, OrdersTopic, object{"bindings": audited})
	l.declareQueue(ReplayedQueue, OrdersTopic, object{"bindings": audited})
	l.declareQueue(scansQueue, scansTopic, object{"record_retention": "0s"})
	l.declareSQS()
	_, err := l.Admin.PatchSubscription(l.consuming, sqsQueue, object{
		"bindings": []object{{"topic": OrdersTopic}}, "ttl": nil, "inbox": object{"dedup_window": longerThanAnyJump},
		"retry": quickRetries, "record_retention": longerThanAnyJump,
	})
	must(l.t, err)
	l.logs, l.redriven = []string{OrdersTopic}, []string{pickyQueue}
	l.books = []string{HTTPQueue, amqpQueue, sqsQueue, PushQueue, pickyQueue, ReplayedQueue}
	l.closings = append(l.closings, func(ctx context.Context) { l.countRemovals(ctx, scansTopic, scansQueue) })
}

// Start starts every client, and returns once each has been served. The server must stay up until then.
func (l *Load) Start() {
	l.StartConsumers()
	l.StartProducers()
	l.StartParts(l.Parts...)
	l.AwaitConfirms(2)
}

// Context ends when the last clients stop.
func (l *Load) Context() context.Context { return l.consuming }

// Heal stops workers from failing deliveries on purpose.
func (l *Load) Heal() { l.healed.Store(true) }

// StartProducers starts a publisher on each door.
func (l *Load) StartProducers() {
	readers := []string{HTTPQueue, amqpQueue, sqsQueue, PushQueue, kafkaReader, finalReader}
	l.produceOn("http", OrdersTopic, l.sendHTTP, readers...)
	l.produceOn("amqp", OrdersTopic, l.amqpSender(), readers...)
	l.produceOn("kafka", OrdersTopic, l.kafkaSender(), readers...)
	l.produceOn("scanner", scansTopic, l.sendHTTP, scansQueue)
	l.produceOn("sqs", "", l.sqsSender(), sqsQueue)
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

// produce sends one parcel after another, and numbers them from 1.
func (l *Load) produce(door string, send sender, next func(n int) parcel) {
	confirmed := l.counter(door)
	l.producers.Go(func() {
		for n := 1; l.rest(l.producing); n++ {
			p := next(n)
			publish := l.BeginPublish(p.publish(door))
			outcome := send(p)
			if l.End(&publish.Span, outcome); outcome == history.Done {
				confirmed.Add(1)
			}
		}
	})
}

// produceOn is produce with a few keys, two types and a spoiled parcel now and then.
func (l *Load) produceOn(door, topic string, send sender, readers ...string) {
	random := rand.New(rand.NewPCG(l.Seed, uint64(len(l.confirmed))))
	l.produce(door, send, func(n int) parcel {
		p := parcel{topic: topic, key: fmt.Sprint(door, random.IntN(keysPerProducer)), kind: "plain", readers: readers, spoiled: n%25 == 5}
		if n%4 == 0 && topic == OrdersTopic {
			p.kind, p.readers = auditedType, slices.Concat(readers, []string{pickyQueue, ReplayedQueue})
		}
		return p.numbered(n)
	})
}

// fumbles decides whether a worker fails a delivery on purpose.
func (l *Load) fumbles() bool { return !l.healed.Load() && rand.IntN(12) == 0 }

func (l *Load) ack(d history.Delivery) *history.Ack {
	l.settled.Add(1)
	return l.BeginAck(d)
}
