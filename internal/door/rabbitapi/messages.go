package rabbitapi

import (
	"context"
	"encoding/base64"
	"io"
	"math"
	"unicode/utf8"

	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// maxPropertyBytes is a frame's size, within which an AMQP consumer must be sent a message's properties.
const maxPropertyBytes = 128 << 10

var textProperties = map[string]wire.Property{
	"content_type": wire.ContentType, "content_encoding": wire.ContentEncoding, "correlation_id": wire.CorrelationID, "reply_to": wire.ReplyTo,
	"expiration": wire.Expiration, "message_id": wire.MessageID, "type": wire.Type, "user_id": wire.UserID, "app_id": wire.AppID, "cluster_id": wire.ClusterID,
}

var octetProperties = map[string]wire.Property{"delivery_mode": wire.DeliveryMode, "priority": wire.Priority}

// message is the body of a publish.
type message struct {
	routingKey          string
	properties, payload []byte
}

func readMessage(f *fields) (message, error) {
	f.require("routing_key", "properties", "payload", "payload_encoding")
	m := message{routingKey: f.shortText("routing_key"), payload: []byte(f.text("payload"))}
	switch encoding := f.text("payload_encoding"); encoding {
	case "string":
	case "base64":
		var err error
		// A nil body would be a tombstone.
		if m.payload, err = base64.StdEncoding.AppendDecode([]byte{}, m.payload); err != nil {
			f.fail("the payload is not base64")
		}
	default:
		f.fail("payload_encoding must be string or base64")
	}
	given := &fields{values: f.object("properties"), err: f.err}
	// The frame also holds its own header and that of the content.
	const framingBytes = 20
	if m.properties = encodeProperties(given); len(m.properties) > maxPropertyBytes-framingBytes {
		given.fail("the properties are over their limit of %d bytes", maxPropertyBytes-framingBytes)
	}
	return m, given.err
}

// encodeProperties ignores names that AMQP lacks, as RabbitMQ does.
func encodeProperties(f *fields) []byte {
	var p wire.Properties
	for name, property := range textProperties {
		if f.has(name) {
			p[property] = append([]byte{}, f.shortText(name)...)
		}
	}
	for name, property := range octetProperties {
		if f.has(name) {
			p[property] = []byte{byte(f.integer(name, 0, math.MaxUint8))}
		}
	}
	if f.has("timestamp") {
		p[wire.SentAt] = wire.Timestamp(f.integer("timestamp", 0, math.MaxInt64)).Data
	}
	if f.has("headers") {
		p[wire.Headers] = append([]byte{}, f.table("headers")...)
	}
	return p.Append(nil)
}

func decodeProperties(raw []byte) object {
	var p wire.Properties
	shown := object{}
	if p.Split(raw) != nil {
		return shown
	}
	for name, property := range textProperties {
		if p[property] != nil {
			shown[name] = string(p[property])
		}
	}
	for name, property := range octetProperties {
		if p[property] != nil {
			shown[name] = int(p[property][0])
		}
	}
	if p[wire.SentAt] != nil {
		shown["timestamp"] = wire.Value{Tag: wire.TagTimestamp, Data: p[wire.SentAt]}.Time().Unix()
	}
	if p[wire.Headers] != nil {
		shown["headers"] = rabbit.FieldsOf(p[wire.Headers])
	}
	return shown
}

func publish(c *call) (any, error) {
	if err := c.ns.Quotas.AdmitPublisher(c.listed); err != nil {
		// Many clients read no answer until they have sent the whole body.
		_, _ = io.CopyN(io.Discard, c.request.Body, maxPublishBytes)
		return nil, err
	}
	f, err := c.readFields(maxPublishBytes)
	if err != nil {
		return nil, err
	}
	m, err := readMessage(f)
	if err != nil {
		return nil, err
	}
	if _, err := c.findExchange(); err != nil {
		return nil, orMissing("exchange", err)
	}
	routed, err := c.vhost.Publish(c.ctx, c.exchangeName(), m.routingKey, m.properties, m.payload)
	return object{"routed": routed}, err
}

var ackModes = map[string]ledger.Outcome{
	"ack_requeue_true": rabbit.Requeued, "reject_requeue_true": rabbit.Requeued,
	"ack_requeue_false": rabbit.Acked, "reject_requeue_false": rabbit.Refused,
}

// getRequest is the body of a get.
type getRequest struct {
	count   int
	ackMode string
	base64  bool
	// truncate is the most of each payload to show.
	truncate int
}

func readGet(f *fields) (getRequest, error) {
	f.require("count", "ackmode", "encoding")
	get := getRequest{count: int(min(f.integer("count", 0, math.MaxInt64), delivery.MaxReceive)), ackMode: f.text("ackmode"), truncate: math.MaxInt32}
	if _, known := ackModes[get.ackMode]; !known {
		f.fail("ackmode must be ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false")
	}
	encoding := f.text("encoding")
	if get.base64 = encoding == "base64"; !get.base64 && encoding != "auto" {
		f.fail("Unsupported encoding. Please use auto or base64.")
	}
	if f.has("truncate") {
		get.truncate = int(f.integer("truncate", 0, math.MaxInt32))
	}
	return get, f.err
}

func getMessages(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	get, err := readGet(f)
	if err != nil {
		return nil, err
	}
	q, err := c.vhost.QueueToRead(c.path["queue"])
	if err != nil {
		return nil, orMissing("queue", orNotFound(err))
	}
	if q.IsStream {
		return nil, badRequest("a stream is read by a consumer, and not by get")
	}
	got, err := c.lease(q.Name, get.count)
	// The count is only advice, and what is leased must be settled whatever happens.
	depth, _ := c.vhost.Depth(&q)
	if err := c.settle(q.Name, got, get.ackMode, err); err != nil {
		return nil, err
	}
	items, rendering := make([]object, len(got)), q.Rendering()
	for i := range got {
		items[i] = get.describe(&got[i], rendering.Properties(&got[i], maxPropertyBytes))
		items[i]["message_count"] = depth.Ready + int64(len(got)-1-i)
	}
	return items, nil
}

// lease takes up to count messages, within the bytes of one receive. It may return some with an error.
func (c *call) lease(queue string, count int) (got []delivery.Delivery, err error) {
	var heldBytes int
	reserve := func(ctx context.Context, more, bodyBytes int) error {
		heldBytes += bodyBytes
		return c.share.Reserve(ctx, log.ReadFootprint(more)+jsonCopies*heldBytes+(len(got)+more)*itemBytes)
	}
	for len(got) < count && heldBytes < delivery.MaxReceiveBytes {
		more, err := c.ns.Workers.Receive(c.ctx, queue, delivery.ReceiveOptions{
			Max: count - len(got), MaxBytes: delivery.MaxReceiveBytes - heldBytes, Volatile: true, BeforeRead: reserve,
		})
		if len(more) == 0 {
			return got, err
		}
		got = append(got, more...)
	}
	return got, nil
}

// settle ends the leases of a get. If that failed, or its caller has gone, they are given back unseen.
func (c *call) settle(queue string, got []delivery.Delivery, ackMode string, failed error) error {
	if failed == nil {
		failed = c.ctx.Err()
	}
	if len(got) == 0 {
		return failed
	}
	ctx, outcome := context.WithoutCancel(c.ctx), ackModes[ackMode]
	receipts := lists.Map(got, func(d delivery.Delivery) delivery.Receipt { return d.Receipt })
	if failed != nil {
		_, _ = c.ns.Workers.Settle(ctx, queue, ledger.Outcome{Action: ledger.Unsent}, receipts...) // It fails only if the leases have gone.
		return failed
	}
	_, err := c.ns.Workers.Settle(ctx, queue, outcome, receipts...)
	if err == nil && outcome.Action == ledger.Nack {
		_ = c.ns.Workers.FinishForwards(ctx) // The background does what this leaves.
	}
	if err == nil && outcome != rabbit.Requeued {
		c.vhost.Operator.Record(ctx, audit.Action{Verb: audit.Discard, Subscription: queue, Count: int64(len(got)), Detail: "taken by a get with " + ackMode})
	}
	return err
}

func (get getRequest) describe(d *delivery.Delivery, properties []byte) object {
	payload := d.Event.Body[:min(len(d.Event.Body), get.truncate)]
	item := object{
		"exchange": d.Topic, "routing_key": d.Event.Type, "redelivered": d.Receipt.Attempt > 1,
		"properties": decodeProperties(properties), "payload_bytes": len(d.Event.Body),
	}
	if len(item["properties"].(object)) == 0 {
		// That is how Erlang writes an empty list of properties.
		item["properties"] = []object{}
	}
	if get.base64 || !utf8.Valid(payload) {
		item["payload"], item["payload_encoding"] = base64.StdEncoding.EncodeToString(payload), "base64"
	} else {
		item["payload"], item["payload_encoding"] = string(payload), "string"
	}
	return item
}
