// Package crossdoor_test sends one event in through each door of the built program, and reads it
// through the others, each with a real client.
package crossdoor_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
)

// parcel is what must come out of every door as it went in.
type parcel struct {
	Key, Type, Version, ContentType string
	// Region and Count are headers. A door that has typed ones sends Count as a number.
	Region, Count string
	Body          string
}

// doors has a client on each door of one server.
type doors struct {
	*sqstest.Session
	t       *testing.T
	server  *harness.Waybill
	http    *client.Client
	channel *amqp.Channel
}

func open(t *testing.T) *doors {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	d := &doors{Session: &sqstest.Session{T: t, Client: sqstest.NewClient("http://"+w.SQS, "any", "any")}, t: t, server: w}
	var err error
	d.http, err = client.New(w.URL(), client.Options{})
	d.OK(err)
	t.Cleanup(d.http.Close)
	connection, err := amqp.Dial("amqp://guest:guest@" + w.AMQP + "/")
	d.OK(err)
	t.Cleanup(func() { _ = connection.Close() })
	d.channel, err = connection.Channel()
	d.OK(err)
	d.OK(d.channel.Confirm(false))
	return d
}

func (d *doors) kafka(opts ...kgo.Opt) *kgo.Client {
	// Compression would hide a body from a search of the data directory.
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(d.server.Kafka), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	d.OK(err)
	d.t.Cleanup(c.Close)
	return c
}

func (d *doors) createKafkaTopic(name string) {
	d.Must(kadm.NewClient(d.kafka()).CreateTopic(d.Context(), 3, 1, nil, name))
}

func (d *doors) publishHTTP(topic string, p parcel) {
	d.Must(d.http.Publish(d.Context(), topic, client.Event{
		Key: p.Key, Type: p.Type, Version: p.Version, ContentType: p.ContentType,
		Headers: map[string]string{"region": p.Region, "count": p.Count}, Body: []byte(p.Body),
	}))
}

func (d *doors) receiveHTTP(subscription string) parcel {
	got, err := d.http.Receive(d.Context(), subscription, client.ReceiveOptions{Max: 10, Wait: client.Duration(sqstest.Patience)})
	d.OK(err)
	d.Equal("deliveries", len(got), 1)
	e := got[0]
	d.Must(d.http.Ack(d.Context(), subscription, e.Receipt))
	return parcel{e.Key, e.Type, e.Version, e.ContentType, e.Headers["region"], e.Headers["count"], string(e.Body)}
}

func (d *doors) publishAMQP(exchange string, p parcel) {
	var count int32
	d.Must(fmt.Sscan(p.Count, &count))
	confirmation, err := d.channel.PublishWithDeferredConfirm(exchange, p.Type, false, false, amqp.Publishing{
		ContentType: p.ContentType, Body: []byte(p.Body),
		Headers: amqp.Table{"waybill-key": p.Key, "waybill-version": p.Version, "region": p.Region, "count": count},
	})
	d.OK(err)
	d.Equal("confirmed", confirmation.Wait(), true)
}

func (d *doors) receiveAMQP(queue string) parcel {
	m, found, err := d.channel.Get(queue, true)
	d.OK(err)
	d.Equal("a message, and how many more", []any{found, m.MessageCount}, []any{true, uint32(0)})
	header := func(name string) string { return fmt.Sprint(m.Headers[name]) }
	return parcel{header("waybill-key"), m.RoutingKey, header("waybill-version"), m.ContentType, header("region"), header("count"), string(m.Body)}
}

func (d *doors) publishKafka(topic string, p parcel) {
	record := &kgo.Record{Topic: topic, Key: []byte(p.Key), Value: []byte(p.Body)}
	for name, value := range map[string]string{
		"ce_type": p.Type, "waybill-version": p.Version, "content-type": p.ContentType, "region": p.Region, "count": p.Count,
	} {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	d.OK(d.kafka().ProduceSync(d.Context(), record).FirstErr())
}

func (d *doors) receiveKafka(topic string) parcel {
	ctx, cancel := context.WithTimeout(d.Context(), sqstest.Patience)
	defer cancel()
	fetches := d.kafka(kgo.ConsumeTopics(topic)).PollFetches(ctx)
	d.OK(fetches.Err())
	d.Equal("records", fetches.NumRecords(), 1)
	record, headers := fetches.Records()[0], map[string]string{}
	for _, h := range record.Headers {
		headers[h.Key] += string(h.Value) // so that a header given twice shows
	}
	return parcel{
		string(record.Key), headers["ce_type"], headers["waybill-version"], headers["content-type"],
		headers["region"], headers["count"], string(record.Value),
	}
}

func (d *doors) sendSQS(queue string, p parcel) {
	d.Must(d.Open(queue).TrySend(sqs.SendMessageInput{MessageBody: &p.Body, MessageGroupId: &p.Key, MessageAttributes: sqstest.MessageAttributes{
		"waybill-type": sqstest.Text("String", p.Type), "waybill-version": sqstest.Text("String", p.Version),
		"content-type": sqstest.Text("String", p.ContentType), "region": sqstest.Text("String", p.Region), "count": sqstest.Text("Number", p.Count),
	}}))
}

func (d *doors) receiveSQS(queue string) parcel {
	q := d.Open(queue)
	got, err := q.TryReceive(sqs.ReceiveMessageInput{
		MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: sqstest.AllSystemAttributes,
	})
	d.OK(err)
	d.Equal("messages", len(got), 1)
	m := got[0]
	d.OK(q.Delete(m))
	attribute := func(name string) string {
		if value := m.MessageAttributes[name].StringValue; value != nil {
			return *value
		}
		return ""
	}
	body := []byte(*m.Body)
	if attribute("waybill-body-encoding") == "base64" {
		body, err = base64.StdEncoding.DecodeString(*m.Body)
		d.OK(err)
	}
	return parcel{
		m.Attributes["MessageGroupId"], attribute("waybill-type"), attribute("waybill-version"), attribute("content-type"),
		attribute("region"), attribute("count"), string(body),
	}
}
