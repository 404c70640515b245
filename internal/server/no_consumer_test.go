package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"waybill/client"
	"waybill/internal/broker/brokertest"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/observe/alert"
)

func TestAWorkerAtAnyDoorEndsNoConsumer(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	ctx, clock := t.Context(), brokertest.NewClock()
	settings := localWith(t, t.TempDir(), "alerts: {interval: 100ms, stuck_after: 1m}")
	settings.Clock = clock.Now
	s, c := startLocal(t, settings)
	// The clock creeps, because an alert resolves only some time after it was last found.
	await := func(want ...string) {
		t.Helper()
		var got []string
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			clock.Advance(5 * time.Millisecond)
			alerts, err := c.Alerts(ctx)
			succeed(t, err)
			got = nil
			for _, a := range alerts {
				if a.Kind == alert.NoConsumer {
					got = append(got, a.Subscription)
				}
			}
			if slices.Sort(got); slices.Equal(got, want) {
				return
			}
		}
		t.Fatalf("the alerts are about %s, want %s", strings.Join(got, ", "), strings.Join(want, ", "))
	}

	conn, err := amqp091.Dial("amqp://" + s.Addr("amqp"))
	succeed(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	succeed(t, err)
	for name, arguments := range map[string]amqp091.Table{
		"amqp": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"}, "amqp-get": nil, "parked": nil,
		"delay": {"x-message-ttl": int32(3_600_000), "x-dead-letter-exchange": "amq.fanout"},
	} {
		_, err = channel.QueueDeclare(name, true, false, false, false, arguments)
		succeed(t, err)
	}
	queues := sqs.New(sqs.Options{
		BaseEndpoint: aws.String("http://" + s.Addr("sqs")), Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("any", "any", ""),
	})
	queue, err := queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: aws.String("sqs")})
	succeed(t, err)
	_, err = c.PutSubscription(ctx, client.Subscription{Name: "http"})
	succeed(t, err)
	for _, name := range []string{"amqp", "amqp-get", "parked", "delay", "sqs", "http"} {
		for range 2 {
			_, err = c.Enqueue(ctx, name, client.Event{Body: []byte("work")})
			succeed(t, err)
		}
	}
	succeed(t, c.Do(ctx, http.MethodPut, "/v1/topics/shared", map[string]any{}, nil))
	member := &kafkatest.ShareMember{Conn: kafkatest.Dial(t, s.Addr("kafka")), Group: "share", ID: "one"}
	member.Beat("shared")
	member.Produced(kafkatest.Produce("shared", 0, kafkatest.Batch(nil, "a", "b")))

	clock.Advance(time.Minute)
	await("amqp", "amqp-get", "http", "share", "sqs")

	// Each leaves one message waiting, and none in flight.
	_, _, err = channel.Get("amqp-get", true)
	succeed(t, err)
	got, err := c.Receive(ctx, "http", client.ReceiveOptions{Max: 1})
	succeed(t, err)
	_, err = c.Ack(ctx, "http", got[0].Receipt)
	succeed(t, err)
	received, err := queues.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue.QueueUrl})
	succeed(t, err)
	_, err = queues.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: queue.QueueUrl, ReceiptHandle: received.Messages[0].ReceiptHandle})
	succeed(t, err)
	member = &kafkatest.ShareMember{Conn: member.Conn, Group: "share", ID: "two"}
	member.Beat("shared")
	member.Take(1)
	member.EndSession(kafkatest.AckOf(0, 0, kafkatest.Accept))
	// This one stays attached, and holds a delivery.
	succeed(t, channel.Qos(1, 0, false))
	_, err = channel.Consume("amqp", "", false, false, false, false, nil)
	succeed(t, err)
	await()

	clock.Advance(time.Minute)
	await("amqp-get", "http", "share", "sqs")
}
