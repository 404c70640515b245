package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/server"
	"waybill/interop/history"
)

// The far end of the bridges is a second Waybill, inside the test, which nothing strikes. The server under test reads it
// as Kafka and as RabbitMQ, and pushes to it as Kafka under an odd seed and as RabbitMQ under an even one.
const (
	// ImportsTopic is where the sources publish.
	ImportsTopic = "imports"
	importsQueue = "importing"
	exportsTopic = "exports"
	exportsQueue = "exporting"
	// KafkaSource is the name of that source.
	KafkaSource = "from-kafka"

	// These are at the far end.
	farLog      = "outgoing-log"
	farExchange = "outgoing-exchange"
	farQueue    = "outgoing-queue"
	farInbox    = "incoming"
	sourceGroup = "waybill"
)

type farEnd struct {
	*client.Client
	kafka, amqp string
}

func (l *Load) startFarEnd() farEnd {
	s, err := server.Start(l.consuming, server.LocalSettings(l.t.TempDir()))
	must(l.t, err)
	l.t.Cleanup(func() { l.StopProducing(); l.stopConsuming(); must(l.t, s.Close()) })
	c, err := client.New(s.URL(), client.Options{RetryFor: -1, HTTPClient: &http.Client{Transport: &http.Transport{}}})
	must(l.t, err)
	for _, topic := range []string{farLog, farExchange, farInbox} {
		must(l.t, c.Do(l.consuming, http.MethodPut, "/v1/topics/"+topic, object{"partitions": map[bool]int{true: 1, false: 2}[topic == farInbox]}, nil))
	}
	far := farEnd{c, s.Addr(broker.DoorKafka), "amqp://guest:guest@" + s.Addr(broker.DoorAMQP) + "/"}
	conn, err := amqp.Dial(far.amqp)
	must(l.t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must(l.t, err)
	// A push to RabbitMQ must be routed to some queue. A source keeps its queue's order only if its last connection is gone before the next is served.
	for queue, exchange := range map[string]string{farQueue: farExchange, farInbox: farInbox} {
		_, err := channel.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-single-active-consumer": true})
		must(l.t, errors.Join(err, channel.QueueBind(queue, "#", exchange, false, nil)))
	}
	return far
}

func (l *Load) startBridges() {
	far := l.startFarEnd()
	l.declareTopic(ImportsTopic, nil)
	l.declareQueue(importsQueue, ImportsTopic, nil)
	l.put("/v1/sources/"+KafkaSource, object{"topic": ImportsTopic, "kafka": object{"brokers": []string{far.kafka}, "topic": farLog, "group": sourceGroup}})
	l.put("/v1/sources/from-rabbitmq", object{"topic": ImportsTopic, "rabbitmq": object{"url": far.amqp, "queue": farQueue, "id_from": "header:name"}})
	kind, destination := "rabbitmq", object{"url": far.amqp, "exchange": farInbox, "routing_key": "exported"}
	if l.Seed%2 == 1 {
		kind, destination = "kafka", object{"brokers": []string{far.kafka}, "topic": farInbox}
	}
	l.declareTopic(exportsTopic, nil)
	l.declareQueue(exportsQueue, exportsTopic, object{"push": object{kind: destination, "breaker_failures": -1}})

	random := rand.New(rand.NewPCG(l.Seed, 1<<36))
	l.produce("bridges", func(p parcel) history.Outcome {
		if p.topic == exportsTopic {
			return l.sendHTTP(p)
		}
		e := p.event()
		e.Headers = map[string]string{"name": p.name}
		_, err := far.Publish(l.consuming, p.topic, e)
		return OutcomeOf(err)
	}, func(n int) parcel {
		p := parcel{topic: []string{farLog, farExchange, exportsTopic}[n%3], readers: []string{importsQueue, finalReader}}
		if p.key = fmt.Sprint(p.topic, random.IntN(4)); p.topic == exportsTopic {
			p.readers = []string{exportsQueue}
		}
		return p.numbered(n)
	})
	l.consumers.Go(func() { l.workHTTP(importsQueue) })
	l.consumers.Go(func() { l.evictDeadSources(far) })
	l.logs, l.books = append(l.logs, ImportsTopic), append(l.books, importsQueue, exportsQueue)
	l.drains = append(l.drains, func() error { return l.imported(far) })
	l.closings = append(l.closings, func(ctx context.Context) { l.readExports(ctx, far, kind) })
}

// evictDeadSources spares a new source the ten seconds for which its group would wait for the one that was killed.
func (l *Load) evictDeadSources(far farEnd) {
	c, err := kgo.NewClient(kgo.SeedBrokers(far.kafka), kgo.DisableClientMetrics())
	if err != nil {
		l.t.Error(err)
		return
	}
	defer c.Close()
	for known := map[string]bool{}; l.rest(l.consuming); {
		group, _ := far.Group(l.consuming, sourceGroup) // It has no members before the first has joined.
		if !slices.ContainsFunc(group.Members, func(m client.GroupMember) bool { return !known[m.ID] }) {
			continue
		}
		leave := kmsg.LeaveGroupRequest{Group: sourceGroup}
		for _, m := range group.Members {
			if known[m.ID] {
				leave.Members = append(leave.Members, kmsg.LeaveGroupRequestMember{MemberID: m.ID})
			}
			known[m.ID] = true
		}
		if len(leave.Members) > 0 {
			_, _ = leave.RequestWith(l.consuming, c) // If it fails, their sessions run out.
		}
	}
}

func (l *Load) imported(far farEnd) error {
	var sent int64
	for _, name := range []string{farLog, farExchange} {
		topic, err := far.Topic(l.consuming, name)
		if err != nil {
			return err
		}
		sent += topic.Stats.Events
	}
	topic, err := l.Admin.Topic(l.consuming, ImportsTopic)
	if err != nil {
		return err
	}
	return wantAtLeast("events that the sources have read", topic.Stats.Events, sent)
}

// readExports takes each event in the far end's log for a delivery and its ack, in the order of their arrival.
func (l *Load) readExports(ctx context.Context, far farEnd, kind string) {
	exported := l.readEvents(ctx, far.Client, farInbox)
	for _, e := range exported {
		l.ack(l.Receive(history.Delivery{Subscription: exportsQueue, Body: nameOf(e.Body), IdempotencyKey: e.Headers["waybill-idempotency-key"]}))
	}
	l.Counts.Reached(len(exported), "events pushed to", kind)
	for _, e := range l.readEvents(ctx, l.Admin, ImportsTopic) {
		l.Counts.Reached(1, "events read by a source from", map[bool]string{true: "kafka", false: "rabbitmq"}[strings.HasPrefix(e.Key, farLog)])
	}
}
