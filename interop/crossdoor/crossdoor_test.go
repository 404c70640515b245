package crossdoor_test

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"testing"

	"waybill/client"
)

const topic = "orders"

// newParcel has a body that begins and ends with text found nowhere else.
func newParcel(middle string) parcel {
	return parcel{
		Key: "customer-7", Type: "order.paid", Version: "2", ContentType: "application/x-order",
		Region: "Zürich", Count: "42", Body: rand.Text() + middle + rand.Text(),
	}
}

// subscribe makes a subscription, an AMQP queue and an SQS queue, each through its own door, and
// binds them to the topic. They are named after their doors.
func (d *doors) subscribe() {
	bindings := []client.Binding{{Topic: topic, Pattern: "order.*"}}
	d.Must(d.http.PutSubscription(d.Context(), client.Subscription{Name: "http", Bindings: bindings}))
	d.Must(d.channel.QueueDeclare("amqp", true, false, false, false, nil))
	d.OK(d.channel.QueueBind("amqp", "order.*", topic, false, nil))
	d.Create("sqs", nil)
	d.Must(d.http.PatchSubscription(d.Context(), "sqs", map[string]any{"bindings": bindings}))
}

// copiesOnDisk counts a body in the data directory. So little is written that all of it is still in
// the store's write-ahead log, once. That log's framing may split one end of a body, but not both.
func (d *doors) copiesOnDisk(p parcel) int {
	const markBytes = 26
	var heads, tails int
	data := os.DirFS(d.server.DataDir)
	d.OK(fs.WalkDir(data, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(data, path)
		heads += bytes.Count(content, []byte(p.Body[:markBytes]))
		tails += bytes.Count(content, []byte(p.Body[len(p.Body)-markBytes:]))
		return err
	}))
	return max(heads, tails)
}

func TestEveryDoorReadsATopic(t *testing.T) {
	publishers := map[string]func(*doors, string, parcel){
		"HTTP": (*doors).publishHTTP, "AMQP": (*doors).publishAMQP, "Kafka": (*doors).publishKafka,
	}
	for door, publish := range publishers {
		for kind, content := range map[string]string{"text": "é <&>\r\n🚚", "binary": "\x00\xff\xfe\r\n"} {
			t.Run(kind+" from "+door, func(t *testing.T) {
				d, sent := open(t), newParcel(content)
				d.createKafkaTopic(topic)
				d.subscribe()
				publish(d, topic, sent)

				d.Equal("over HTTP", d.receiveHTTP("http"), sent)
				d.Equal("over AMQP", d.receiveAMQP("amqp"), sent)
				d.Equal("over SQS", d.receiveSQS("sqs"), sent)
				d.Equal("over Kafka", d.receiveKafka(topic), sent)
				d.Equal("copies of the body", d.copiesOnDisk(sent), 1)

				log, err := d.http.Events(d.Context(), topic, client.EventQuery{})
				d.OK(err)
				d.Equal("events in the log", len(log.Events), 1)
				records, err := d.http.Trace(d.Context(), log.Events[0].ID)
				d.OK(err)
				states := map[string]client.State{}
				for _, record := range records {
					states[record.Subscription] = record.State
				}
				d.Equal("delivery records", states, map[string]client.State{"http": "delivered", "amqp": "delivered", "sqs": "delivered"})
			})
		}
	}
}

// An SQS message goes to one queue and to no topic, so Kafka's clients have nothing to read.
func TestEveryQueueDoorReadsAnSQSMessage(t *testing.T) {
	d, sent := open(t), newParcel("é <&>\r\n🚚")
	d.createKafkaTopic(topic)
	d.subscribe()
	copies := 0
	for door, receive := range map[string]func(string) parcel{"http": d.receiveHTTP, "amqp": d.receiveAMQP, "sqs": d.receiveSQS} {
		d.sendSQS(door, sent)
		d.Equal("over "+door, receive(door), sent)
		copies++
		d.Equal("copies of the body, one for each send", d.copiesOnDisk(sent), copies)
	}
}

// An exchange keeps nothing once it is settled. Given a retention, it is a log like any other.
func TestKafkaReadsAnAMQPExchange(t *testing.T) {
	d, sent := open(t), newParcel("\x00")
	d.OK(d.channel.ExchangeDeclare(topic, "topic", true, false, false, false, nil))
	d.Must(d.http.PatchTopic(d.Context(), topic, map[string]any{"retention": "1h"}))
	d.publishAMQP(topic, sent)
	d.Equal("over Kafka", d.receiveKafka(topic), sent)
}
