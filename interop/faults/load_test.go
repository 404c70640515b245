package faults_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

const (
	// ordersTopic keeps everything, so that its log can be read in the end.
	ordersTopic = "orders"
	// scansTopic keeps next to nothing, so retention is always at work under scansQueue.
	scansTopic = "scans"

	httpQueue = "over-http"
	amqpQueue = "over-amqp"
	sqsQueue  = "over-sqs.fifo"
	pushQueue = "pushed"
	// pickyQueue makes dead letters, which hold their keys until a redrive.
	pickyQueue    = "picky"
	replayedQueue = "replayed"
	scansQueue    = "scans"
	kafkaReader   = "a Kafka consumer"
	finalReader   = "the log in the end"

	// auditedType is the share of the orders that replayedQueue and pickyQueue take.
	auditedType = "audited"

	keysPerProducer = 12
	pace            = 12 * time.Millisecond
	// callTimeout is longer than any stall.
	callTimeout = 10 * time.Second
	// Nothing may expire because the clock jumps.
	longerThanAnyJump = "365d"
)

// doors are a server's addresses.
type doors struct{ http, amqp, kafka, sqs string }

// load is real clients on every door and a push receiver, all writing one history.
type load struct {
	*history.History
	t       *testing.T
	network *network
	// direct goes to the server, and routed through the network.
	direct, routed doors
	admin, http    *client.Client
	// plant, if set, is a fault that the checker must find.
	plant *plant

	consuming, producing context.Context
	stopConsuming        func()
	stopProducing        func()
	consumers, producers sync.WaitGroup
	// healed stops workers from failing deliveries on purpose.
	healed atomic.Bool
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

func newLoad(t *testing.T, server doors, p *plant) *load {
	n := newNetwork(t)
	l := &load{
		History: &history.History{}, t: t, network: n, direct: server, plant: p, confirmed: map[string]*atomic.Int64{},
		routed: doors{n.route(server.http, true), n.route(server.amqp, true), n.route(server.kafka, true), n.route(server.sqs, true)},
	}
	l.admin = l.newClient(server.http, &http.Transport{})
	l.http = l.newClient(l.routed.http, p.transport(&http.Transport{MaxIdleConnsPerHost: 16}))
	consuming, stopConsuming := context.WithCancel(context.Background())
	producing, stopProducing := context.WithCancel(consuming)
	l.consuming, l.stopConsuming = consuming, func() { stopConsuming(); l.consumers.Wait() }
	l.producing, l.stopProducing = producing, func() { stopProducing(); l.producers.Wait() }
	t.Cleanup(func() { l.stopProducing(); l.stopConsuming() })
	l.declare()
	return l
}

func (l *load) newClient(address string, transport http.RoundTripper) *client.Client {
	c, err := client.New("http://"+address, client.Options{RetryFor: -1, HTTPClient: &http.Client{Transport: transport, Timeout: callTimeout}})
	must(l.t, err)
	l.t.Cleanup(c.Close)
	return c
}

type object = map[string]any

func (l *load) declare() {
	must(l.t, errors.Join(
		l.admin.Do(l.consuming, http.MethodPut, "/v1/topics/"+ordersTopic,
			object{"partitions": 3, "retention": "forever", "dedup_window": longerThanAnyJump}, nil),
		l.admin.Do(l.consuming, http.MethodPut, "/v1/topics/"+scansTopic,
			object{"retention": "1ms", "dedup_window": longerThanAnyJump}, nil),
	))
	l.declareSQS()
	orders, audited := []object{{"topic": ordersTopic}}, []object{{"topic": ordersTopic, "pattern": auditedType}}
	for name, settings := range map[string]object{
		httpQueue:     {"bindings": orders},
		amqpQueue:     {"bindings": orders},
		sqsQueue:      {"bindings": orders, "ttl": nil, "inbox": object{"dedup_window": longerThanAnyJump}},
		pushQueue:     {"bindings": orders, "push": object{"url": l.startReceiver(), "timeout": "1s", "breaker_failures": -1}},
		pickyQueue:    {"bindings": audited},
		replayedQueue: {"bindings": audited},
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
		must(l.t, l.admin.Do(l.consuming, method, "/v1/subscriptions/"+name, settings, nil))
	}
}

func (l *load) startProducers(seed uint64) {
	l.produce(seed, "http", ordersTopic, l.sendHTTP)
	l.produce(seed, "scanner", scansTopic, l.sendHTTP)
	l.produce(seed, "amqp", ordersTopic, l.amqpSender())
	l.produce(seed, "kafka", ordersTopic, l.kafkaSender())
	l.produce(seed, "sqs", "", l.sqsSender())
}

func (l *load) startConsumers() {
	for _, queue := range []string{httpQueue, httpQueue, pickyQueue, replayedQueue, scansQueue} {
		l.consumers.Go(func() { l.workHTTP(queue) })
	}
	l.consumers.Go(l.workAMQP)
	l.consumers.Go(l.workAMQP)
	l.consumers.Go(l.workSQS)
	kafka := l.kafkaConsumer()
	l.consumers.Go(func() { l.readKafka(kafka, kafkaReader, &l.kafkaRead) })
}

// rest reports whether to go on.
func rest(ctx context.Context) bool {
	time.Sleep(pace)
	return ctx.Err() == nil
}

func (l *load) produce(seed uint64, door, topic string, send sender) {
	confirmed := &atomic.Int64{}
	l.confirmed[door] = confirmed
	random := rand.New(rand.NewPCG(seed, uint64(len(l.confirmed))))
	l.producers.Go(func() {
		for n := 1; rest(l.producing); n++ {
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
	readers := []string{httpQueue, amqpQueue, sqsQueue, pushQueue, kafkaReader, finalReader}
	if p.kind == auditedType {
		readers = append(readers, pickyQueue, replayedQueue)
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
func (l *load) fumbles() bool { return !l.healed.Load() && rand.IntN(12) == 0 }

func (l *load) ack(d history.Delivery) *history.Ack {
	l.settled.Add(1)
	return l.BeginAck(d)
}
