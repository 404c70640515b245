package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/buffers"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
)

// cramped is a server whose whole budget for buffers is smaller than the largest body. It has a
// topic and a subscription, both named "q".
type cramped struct {
	*Server
	t      *testing.T
	client *client.Client
}

func startCramped(t *testing.T) *cramped {
	settings := LocalSettings(t.TempDir())
	settings.Memory = minMemory
	s, err := Start(t.Context(), settings)
	succeed(t, err)
	t.Cleanup(func() { succeed(t, s.Close()) })
	c, err := client.New(s.URL(), client.Options{})
	succeed(t, err)
	_, err = c.PutTopic(t.Context(), client.Topic{Name: "q"})
	succeed(t, err)
	_, err = c.PutSubscription(t.Context(), client.Subscription{Name: "q", Bindings: []client.Binding{{Topic: "q"}}})
	succeed(t, err)
	return &cramped{s, t, c}
}

func (s *cramped) awaitUse(what string, reached func(buffers.Use) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(s.memory.buffers.Use()); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("still no %s: %+v", what, s.memory.buffers.Use())
		}
	}
}

// stallingConn stops once it has read or written much, until resume is closed.
type stallingConn struct {
	net.Conn
	read, written int
	resume        <-chan struct{}
}

const stallAfterBytes = 1 << 20

func (c *stallingConn) Read(p []byte) (int, error) {
	if c.read > stallAfterBytes {
		<-c.resume
	}
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if c.written > stallAfterBytes {
		<-c.resume
	}
	n, err := c.Conn.Write(p[:min(len(p), stallAfterBytes)])
	if c.written += n; err != nil || n == len(p) {
		return n, err
	}
	rest, err := c.Write(p[n:])
	return n + rest, err
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// whileStalled runs a transfer that stops halfway, and checks that meanwhile it holds no memory and
// that a request which needs the whole budget gets through.
func (s *cramped) whileStalled(transfer func(dialer) error) {
	resuming, resume := context.WithCancel(s.t.Context())
	defer resume()
	ended := make(chan error, 1)
	go func() {
		ended <- transfer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return &stallingConn{Conn: conn, resume: resuming.Done()}, err
		})
	}()
	s.awaitUse("stalled transfer without memory", func(use buffers.Use) bool { return use.DiskBytes > 0 && use.Bytes == 0 })
	_, err := s.client.PutTopic(s.t.Context(), client.Topic{Name: "other"})
	succeed(s.t, err)
	_, err = s.client.Publish(s.t.Context(), "other", client.Event{Body: make([]byte, 5<<20)})
	succeed(s.t, err)
	resume()
	succeed(s.t, <-ended)
	s.awaitUse("empty budget", func(use buffers.Use) bool { return use == buffers.Use{} })
}

func (s *cramped) overAMQP(dial dialer, use func(*amqp.Channel) error) error {
	conn, err := amqp.DialConfig("amqp://guest:guest@"+s.Addr(broker.DoorAMQP), amqp.Config{
		Heartbeat: time.Minute, Dial: func(network, address string) (net.Conn, error) { return dial(s.t.Context(), network, address) },
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return use(ch)
}

func (s *cramped) overKafka(use func(*kgo.Client) error, opts ...kgo.Opt) error {
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.Addr(broker.DoorKafka)), kgo.DisableClientMetrics(),
		kgo.DefaultProduceTopic("q"), kgo.ProducerBatchMaxBytes(2*event.MaxBodyBytes), kgo.RequestTimeoutOverhead(time.Minute))...)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

func httpClient(dial dialer) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

var largeBody = bytes.Repeat([]byte("0123456789abcde"), 1<<20)

func wantLargeBody(got []byte) error {
	if !bytes.Equal(got, largeBody) {
		return fmt.Errorf("got other bytes than were sent: %d of them", len(got))
	}
	return nil
}

func TestAStalledReaderHoldsNoMemoryAndLosesNothing(t *testing.T) {
	for door, read := range map[string]func(*cramped, dialer) error{
		"http": func(s *cramped, dial dialer) error {
			c, _ := client.New(s.URL(), client.Options{HTTPClient: httpClient(dial)})
			got, err := c.Receive(s.t.Context(), "q", client.ReceiveOptions{})
			if err != nil {
				return err
			}
			return wantLargeBody(got[0].Body)
		},
		"amqp": func(s *cramped, dial dialer) error {
			return s.overAMQP(dial, func(ch *amqp.Channel) error {
				deliveries, err := ch.Consume("q", "", true, false, false, false, nil)
				if err != nil {
					return err
				}
				return wantLargeBody((<-deliveries).Body)
			})
		},
		"kafka": func(s *cramped, dial dialer) error {
			return s.overKafka(func(c *kgo.Client) error {
				fetches := c.PollFetches(s.t.Context())
				if err := fetches.Err(); err != nil {
					return err
				}
				return wantLargeBody(fetches.Records()[0].Value)
			}, kgo.Dialer(dial), kgo.ConsumeTopics("q"))
		},
		"sqs": func(s *cramped, dial dialer) error {
			endpoint := "http://" + s.Addr(broker.DoorSQS)
			got, err := sqstest.NewClient(endpoint, "test", "test").ReceiveMessage(s.t.Context(),
				&sqs.ReceiveMessageInput{QueueUrl: new(endpoint + "/000000000000/q")}, func(o *sqs.Options) { o.HTTPClient = httpClient(dial) })
			if err != nil {
				return err
			}
			return wantLargeBody([]byte(*got.Messages[0].Body))
		},
	} {
		t.Run(door, func(t *testing.T) {
			s := startCramped(t)
			_, err := s.client.Publish(t.Context(), "q", client.Event{Body: largeBody})
			succeed(t, err)
			s.whileStalled(func(dial dialer) error { return read(s, dial) })
		})
	}
}

func TestASlowSenderHoldsNoMemoryAndLosesNothing(t *testing.T) {
	for door, send := range map[string]func(*cramped, dialer) error{
		"http": func(s *cramped, dial dialer) error {
			c, _ := client.New(s.URL(), client.Options{HTTPClient: httpClient(dial)})
			_, err := c.Publish(s.t.Context(), "q", client.Event{Body: largeBody})
			return err
		},
		"amqp": func(s *cramped, dial dialer) error {
			return s.overAMQP(dial, func(ch *amqp.Channel) error {
				return ch.Publish("", "q", false, false, amqp.Publishing{Body: largeBody})
			})
		},
		"kafka": func(s *cramped, dial dialer) error {
			return s.overKafka(func(c *kgo.Client) error {
				return c.ProduceSync(s.t.Context(), &kgo.Record{Value: largeBody}).FirstErr()
			}, kgo.Dialer(dial), kgo.ProducerBatchCompression(kgo.NoCompression()))
		},
	} {
		t.Run(door, func(t *testing.T) {
			s := startCramped(t)
			s.whileStalled(func(dial dialer) error { return send(s, dial) })
			got, err := s.client.Receive(t.Context(), "q", client.ReceiveOptions{})
			succeed(t, err)
			succeed(t, wantLargeBody(got[0].Body))
		})
	}
}

func TestARequestWaitsForWhatItWillTakeOnceDecoded(t *testing.T) {
	const tinyEvents = 20_000
	for door, publish := range map[string]func(*cramped) error{
		"http": func(s *cramped) error {
			_, err := s.client.PublishBatch(s.t.Context(), "q", make([]client.Event, tinyEvents))
			return err
		},
		"kafka": func(s *cramped) error {
			return s.overKafka(func(c *kgo.Client) error {
				outcome := kgo.AbortingFirstErrPromise(c)
				for range tinyEvents {
					c.Produce(s.t.Context(), &kgo.Record{}, outcome.Promise())
				}
				return cmp.Or(c.Flush(s.t.Context()), outcome.Err())
			}, kgo.ManualFlushing(), kgo.MaxBufferedRecords(tinyEvents), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		},
	} {
		t.Run(door, func(t *testing.T) {
			s := startCramped(t)
			largeWork := s.memory.buffers.Share()
			defer largeWork.Release()
			succeed(t, largeWork.Reserve(t.Context(), 1<<30))
			ended := make(chan error, 1)
			go func() { ended <- publish(s) }()
			s.awaitUse("waiting batch", func(use buffers.Use) bool { return use.Waiting == 1 })

			_, err := s.client.Publish(t.Context(), "q", client.Event{Body: []byte("small")})
			succeed(t, err)
			response, err := s.client.Open(t.Context(), http.MethodGet, "/metrics", nil, nil)
			succeed(t, err)
			defer response.Body.Close()
			if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), "waybill_buffer_waiters 1\n") {
				t.Errorf("the metrics do not show the batch:\n%s", text)
			}
			largeWork.Release()
			succeed(t, <-ended)
			if sub, err := s.client.Subscription(t.Context(), "q"); err != nil || sub.Stats.Pending != tinyEvents+1 {
				t.Errorf("got %+v and %v", sub.Stats, err)
			}
		})
	}
}

func TestABatchThatDecompressesFarBeyondItsEstimateIsStored(t *testing.T) {
	s := startCramped(t)
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		succeed(t, s.overKafka(func(c *kgo.Client) error {
			return c.ProduceSync(t.Context(), &kgo.Record{Value: largeBody}).FirstErr()
		}, kgo.ProducerBatchCompression(codec)))
		got, err := s.client.Receive(t.Context(), "q", client.ReceiveOptions{})
		succeed(t, err)
		succeed(t, wantLargeBody(got[0].Body))
	}
}
