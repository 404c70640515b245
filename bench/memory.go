package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"waybill/client"
)

const (
	crowdCapMiB = 640
	// crowdTopic is also the name of its first subscription.
	crowdTopic      = "crowd"
	largestBody     = 16 << 20
	crowdPartitions = 16
)

// A crowd is many clients that each ask for much memory, all within the limits.
type crowd struct {
	name, work    string
	clients       int
	partitions    int
	subscriptions int
	// prepare, if set, stores what they will read.
	prepare, run func(s *server, ctx context.Context, clients int) error
}

func compareMemory() []comparison {
	var all []comparison
	crowds := []crowd{
		{"kafka-fetches", "Kafka consumers each fetch 16 partitions of events that came over HTTP", 100, crowdPartitions, 0, (*server).fillPartitions, (*server).fetchPartitions},
		{"http-batches", "HTTP batches of 150,000 one-byte events at once", 32, 1, 1, nil, (*server).publishTinyEvents},
		{"kafka-batches", "zstd Kafka batches of 262,144 records at once, into four subscriptions", 32, 1, 4, nil, (*server).produceTinyRecords},
		{"amqp-bodies", "AMQP connections each send a body of 16 MiB", 100, 1, 1, nil, (*server).sendLargeBodies},
	}
	for _, door := range []struct {
		name string
		read largeReader
	}{{"HTTP", readLargeHTTP}, {"AMQP", readLargeAMQP}, {"Kafka", readLargeKafka}, {"SQS", readLargeSQS}} {
		crowds = append(crowds, crowd{
			"stalled-" + strings.ToLower(door.name), door.name + " readers of 16 MiB bodies all stall, and then read on", 100, 1, 1, (*server).fillLargeBodies, door.read.stall,
		})
	}
	for _, c := range crowds {
		const side = "Waybill"
		all = append(all, comparison{
			name: "memory-" + c.name, family: "memory", messages: c.clients, growth: true, once: true,
			work: c.work + ", beside a small publisher on another topic; " + capMethod,
			contenders: []contender{onServer(side, "", func(ctx context.Context, s *server) (runner, error) {
				return func(ctx context.Context, clients int) (figures, error) { return c.measure(ctx, s, clients) }, c.declare(ctx, s)
			})},
			targets: []target{{unit: peakMemory, of: side, atMost: crowdCapMiB}, {unit: p99Millis, of: side, atMost: 250}},
		})
	}
	return all
}

func (c crowd) declare(ctx context.Context, s *server) error {
	topic := client.Topic{Name: crowdTopic, Partitions: c.partitions}
	_, err := s.client.PutTopic(ctx, topic)
	for i := range c.subscriptions {
		err = errors.Join(err, s.subscribe(ctx, topic, client.Subscription{Name: crowdTopic + strings.Repeat("-too", i), Lease: new(client.Duration(time.Hour))}))
	}
	return errors.Join(err, s.subscribeHealthy(ctx))
}

func (c crowd) measure(ctx context.Context, s *server, clients int) (figures, error) {
	var millis []float64
	var took time.Duration
	err := s.underCap(ctx, crowdCapMiB, func(ctx context.Context) (err error) {
		if c.prepare != nil {
			if err := c.prepare(s, ctx, clients); err != nil {
				return err
			}
		}
		millis, err = s.besideSmallPublisher(ctx, func() error {
			defer func(began time.Time) { took = time.Since(began) }(time.Now())
			return c.run(s, ctx, clients)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(millis)
	measured := figures{"seconds": took.Seconds(), p50Millis: millis[len(millis)/2], p99Millis: millis[len(millis)*99/100]}
	return measured, s.recordPeaks(ctx, measured)
}

// together runs do for each of so many clients at once.
func together(ctx context.Context, clients int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range clients {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

func (s *server) wantCrowdPending(ctx context.Context, want int) error {
	sub, err := s.client.Subscription(ctx, crowdTopic)
	if err == nil && sub.Stats.Pending != int64(want) {
		err = fmt.Errorf("%d of %d events are pending", sub.Stats.Pending, want)
	}
	return err
}

// fetchedEvents fills two of the largest fetches.
const fetchedEvents = 2 * largestBody / payloadBytes

func (s *server) fillPartitions(ctx context.Context, _ int) error {
	return s.publish(ctx, crowdTopic, func(sent int, e *client.Event) bool {
		e.Key = fmt.Sprint(sent)
		return sent < fetchedEvents
	})
}

func (s *server) kafkaClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(s.Kafka), kgo.DisableClientMetrics(), kgo.RequestTimeoutOverhead(5*time.Minute))...)
}

func (s *server) fetchPartitions(ctx context.Context, clients int) error {
	return together(ctx, clients, func(ctx context.Context, _ int) error {
		consumer, err := s.kafkaClient(kgo.ConsumeTopics(crowdTopic))
		if err != nil {
			return err
		}
		defer consumer.Close()
		for got := 0; got < fetchedEvents && err == nil; {
			fetches := consumer.PollFetches(ctx)
			got, err = got+fetches.NumRecords(), fetches.Err()
		}
		return err
	})
}

func (s *server) publishTinyEvents(ctx context.Context, clients int) error {
	events := slices.Repeat([]client.Event{{Body: []byte("x")}}, 150_000)
	err := together(ctx, clients, func(ctx context.Context, _ int) error {
		_, err := s.client.PublishBatch(ctx, crowdTopic, events)
		return err
	})
	return errors.Join(err, s.wantCrowdPending(ctx, clients*len(events)))
}

func (s *server) produceTinyRecords(ctx context.Context, clients int) error {
	const records = 1 << 18
	producers, outcomes := make([]*kgo.Client, clients), make([]*kgo.FirstErrPromise, clients)
	for i := range producers {
		producer, err := s.kafkaClient(kgo.DefaultProduceTopic(crowdTopic), kgo.ManualFlushing(), kgo.MaxBufferedRecords(records),
			kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(largestBody))
		if err != nil {
			return err
		}
		defer producer.Close()
		producers[i], outcomes[i] = producer, kgo.AbortingFirstErrPromise(producer)
		for range records {
			producer.Produce(ctx, &kgo.Record{Value: []byte("x")}, outcomes[i].Promise())
		}
	}
	err := together(ctx, clients, func(ctx context.Context, i int) error { return errors.Join(producers[i].Flush(ctx), outcomes[i].Err()) })
	return errors.Join(err, s.wantCrowdPending(ctx, clients*records))
}

func (s *server) amqpChannel(config amqp.Config) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.DialConfig("amqp://guest:guest@"+s.AMQP, config)
	if err != nil {
		return nil, nil, err
	}
	ch, err := conn.Channel()
	return conn, ch, err
}

func (s *server) sendLargeBodies(ctx context.Context, clients int) error {
	body := make([]byte, largestBody)
	err := together(ctx, clients, func(ctx context.Context, _ int) error {
		conn, ch, err := s.amqpChannel(amqp.Config{})
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirm, err := ch.PublishWithDeferredConfirm("", crowdTopic, false, false, amqp.Publishing{Body: body})
		if err == nil {
			_, err = confirm.WaitContext(ctx)
		}
		return err
	})
	return errors.Join(err, s.wantCrowdPending(ctx, clients))
}

func (s *server) fillLargeBodies(ctx context.Context, clients int) (err error) {
	body := bytes.Repeat([]byte("x"), largestBody)
	for i := 0; i < clients && err == nil; i++ {
		_, err = s.client.Publish(ctx, crowdTopic, client.Event{Body: body})
	}
	return err
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// A largeReader takes the event with that number, or any one, and returns how many bytes it got.
type largeReader func(ctx context.Context, s *server, dial dialer, number int) (int, error)

// stallingConn stops reading once an answer has turned out to be large.
type stallingConn struct {
	net.Conn
	read  int
	stall func()
}

func (c *stallingConn) Read(p []byte) (int, error) {
	const stallAfterBytes = 64 << 10
	if c.read > stallAfterBytes && c.stall != nil {
		c.stall()
		c.stall = nil
	}
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}

// stall has every reader stop within its body. Once all have, they finish, a few at a time.
func (read largeReader) stall(s *server, ctx context.Context, clients int) error {
	const stallFor, fewAtOnce = 3 * time.Second, 4
	var stalled atomic.Int64
	turns := make(chan struct{}, fewAtOnce)
	return together(ctx, clients, func(ctx context.Context, i int) error {
		var hasStalled atomic.Bool
		stall := func() {
			if hasStalled.Swap(true) {
				return
			}
			if stalled.Add(1) == int64(clients) && rest(ctx, stallFor) == nil {
				for range fewAtOnce {
					turns <- struct{}{}
				}
			}
			select {
			case <-turns:
			case <-ctx.Done():
			}
		}
		got, err := read(ctx, s, func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return &stallingConn{Conn: conn, stall: stall}, err
		}, i)
		if err == nil && got < largestBody {
			err = fmt.Errorf("a reader got only %d bytes", got)
		}
		if err == nil {
			turns <- struct{}{}
		}
		return err
	})
}

func postAndCount(ctx context.Context, dial dialer, url, body string, header http.Header) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header = header
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	n, err := io.Copy(io.Discard, response.Body)
	return int(n), err
}

func readLargeHTTP(ctx context.Context, s *server, dial dialer, _ int) (int, error) {
	return postAndCount(ctx, dial, s.URL()+"/v1/subscriptions/"+crowdTopic+"/receive", `{"wait": "20s"}`, http.Header{})
}

func readLargeSQS(ctx context.Context, s *server, dial dialer, _ int) (int, error) {
	return postAndCount(ctx, dial, "http://"+s.SQS, fmt.Sprintf(`{"QueueUrl": "http://%s/000000000000/%s", "WaitTimeSeconds": 20}`, s.SQS, crowdTopic),
		http.Header{"X-Amz-Target": {"AmazonSQS.ReceiveMessage"}, "Content-Type": {"application/x-amz-json-1.0"}})
}

func readLargeAMQP(ctx context.Context, s *server, dial dialer, _ int) (int, error) {
	conn, ch, err := s.amqpChannel(amqp.Config{Heartbeat: time.Minute, Dial: func(network, address string) (net.Conn, error) { return dial(ctx, network, address) }})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := ch.Qos(1, 0, false); err != nil {
		return 0, err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, crowdTopic, "", false, false, false, false, nil)
	if err != nil {
		return 0, err
	}
	return len((<-deliveries).Body), nil
}

func readLargeKafka(ctx context.Context, s *server, dial dialer, number int) (int, error) {
	consumer, err := s.kafkaClient(kgo.Dialer(dial), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{crowdTopic: {0: kgo.NewOffset().At(int64(number))}}))
	if err != nil {
		return 0, err
	}
	defer consumer.Close()
	fetches := consumer.PollRecords(ctx, 1)
	for record := range fetches.RecordsAll() {
		return len(record.Value), nil
	}
	return 0, fetches.Err()
}
