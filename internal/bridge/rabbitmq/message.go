package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/internal/bridge"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
)

// propertyHeaders are the headers under which an event keeps a message's properties, as the AMQP door names them.
var propertyHeaders = [...]string{"amqp-message-id", "amqp-correlation-id", "amqp-reply-to", "amqp-content-encoding", "amqp-type"}

const (
	timestampHeader = "amqp-timestamp"
	// unreadableHeader holds, in a message that is set aside, the table of headers as it was on the wire.
	unreadableHeader = "amqp-headers"
)

func messageOf(d *amqp.Delivery, settings *bridge.RabbitMQSource, incoming *screen) (m bridge.Message) {
	e := &m.Event
	e.Type, e.ContentType, e.Priority, e.Body = d.RoutingKey, d.ContentType, d.Priority, d.Body
	if e.Body == nil { // It would be a tombstone.
		e.Body = []byte{}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		header := headerOf(name, d.Headers[name])
		switch {
		case name == bridge.HeaderKey && settings.KeyFrom == "":
			e.Key = header.Value
		case name == bridge.HeaderType:
			e.Type = string(header.Value)
		case name == bridge.HeaderVersion:
			e.Version = string(header.Value)
		default:
			e.Headers = append(e.Headers, header)
		}
	}
	for i, value := range [...]string{d.MessageId, d.CorrelationId, d.ReplyTo, d.ContentEncoding, d.Type} {
		e.Headers = bridge.WithLabel(e.Headers, propertyHeaders[i], value)
	}
	if !d.Timestamp.IsZero() {
		e.ProducedAt = bridge.ProducedAt(d.Timestamp)
		e.Headers = bridge.WithLabel(e.Headers, timestampHeader, strconv.FormatInt(d.Timestamp.Unix(), 10))
	}
	if key := partOf(d, settings.KeyFrom); key != "" {
		e.Key = []byte(key)
	}
	e.DedupKey = partOf(d, settings.IDFrom)
	if removed, ok := incoming.take(d.DeliveryTag); ok {
		e.Headers, m.Unfit = append(e.Headers, event.Header{Name: unreadableHeader, Value: removed.table}), removed.fault
	}
	m.Position = fmt.Sprintf("queue %s, routing key %q, message id %q", settings.Queue, d.RoutingKey, d.MessageId)
	return m
}

func partOf(d *amqp.Delivery, part string) string {
	switch part {
	case "":
		return ""
	case bridge.FromMessageID:
		return d.MessageId
	case bridge.FromCorrelationID:
		return d.CorrelationId
	case bridge.FromRoutingKey:
		return d.RoutingKey
	}
	name := strings.TrimPrefix(part, bridge.FromHeader)
	return string(headerOf(name, d.Headers[name]).Value)
}

// headerOf gives a value the text and the type that the AMQP door would, so that a headers topic
// matches both alike.
func headerOf(name string, value any) event.Header {
	typed := func(kind string, text []byte) event.Header { return event.Header{Name: name, Type: kind, Value: text} }
	switch v := value.(type) {
	case nil:
		return typed("void", nil)
	case string:
		return typed("string", []byte(v))
	case []byte:
		return typed("string", v)
	case bool:
		return typed("bool", strconv.AppendBool(nil, v))
	case float32, float64:
		return typed("float", fmt.Append(nil, v))
	case amqp.Decimal:
		return typed("decimal", strconv.AppendFloat(nil, float64(v.Value)/math.Pow10(int(v.Scale)), 'f', int(v.Scale), 64))
	case time.Time:
		return typed("timestamp", v.UTC().AppendFormat(nil, time.RFC3339))
	case []any:
		return typed("array", asJSON(v))
	case amqp.Table:
		return typed("table", asJSON(v))
	}
	return typed("int", fmt.Append(nil, value))
}

// asJSON falls back on Go's own notation for what JSON has no words for, such as a NaN.
func asJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Append(nil, value)
	}
	return text
}

// valueOf undoes headerOf for the simple types, which a headers exchange would not match as text.
func valueOf(h event.Header) any {
	text := string(h.Value)
	var typed any
	var err error
	switch h.Type {
	case "int":
		typed, err = strconv.ParseInt(text, 10, 64)
	case "bool":
		typed, err = strconv.ParseBool(text)
	case "timestamp":
		typed, err = time.Parse(time.RFC3339, text)
	case "float":
		if json.Valid(h.Value) { // RabbitMQ cannot read a NaN or an infinity.
			typed, err = strconv.ParseFloat(text, 64)
		}
	}
	switch {
	case typed != nil && err == nil:
		return typed
	case h.Value == nil:
		return nil
	case utf8.ValidString(text):
		return text
	}
	return h.Value
}

// publishingOf leaves out and counts the headers beyond roomBytes: they must fit one frame, and
// RabbitMQ closes the whole connection over one that is too large.
func publishingOf(subscription string, d *delivery.Delivery, typeIsRoutingKey bool, roomBytes int) amqp.Publishing {
	e := d.Event
	p := amqp.Publishing{Headers: amqp.Table{}, DeliveryMode: amqp.Persistent, Priority: e.Priority, Body: e.Body, Timestamp: bridge.TimeOf(e)}
	own := bridge.DeliveryHeaders(subscription, d)
	own = bridge.WithLabel(bridge.WithLabel(own, bridge.HeaderKey, string(e.Key)), bridge.HeaderVersion, e.Version)
	own = bridge.WithTombstone(own, e)
	if !typeIsRoutingKey {
		own = bridge.WithLabel(own, bridge.HeaderType, e.Type)
	}
	if len(e.ContentType) > remote.MaxAMQPNameBytes {
		own = bridge.WithLabel(own, bridge.HeaderContentType, e.ContentType)
	} else {
		p.ContentType = e.ContentType
	}

	var omitted int64
	add := func(h event.Header) {
		const overheadBytes = 16
		size := len(h.Name) + len(h.Value) + overheadBytes
		if _, taken := p.Headers[h.Name]; taken {
			return
		}
		// RabbitMQ routes by CC and BCC, which must not be up to an event's producer.
		if size > roomBytes || len(h.Name) > remote.MaxAMQPNameBytes || !utf8.ValidString(h.Name) || h.Name == "CC" || h.Name == "BCC" {
			omitted++
			return
		}
		p.Headers[h.Name], roomBytes = valueOf(h), roomBytes-size
	}
	for _, h := range own {
		add(h)
	}
	properties := [...]*string{&p.MessageId, &p.CorrelationId, &p.ReplyTo, &p.ContentEncoding, &p.Type}
	for _, h := range slices.Backward(e.Headers) {
		if i := slices.Index(propertyHeaders[:], h.Name); i >= 0 && len(h.Value) <= remote.MaxAMQPNameBytes && utf8.Valid(h.Value) {
			*properties[i] = cmp.Or(*properties[i], string(h.Value))
		} else if seconds, ok := timestampOf(h); ok {
			p.Timestamp = time.Unix(seconds, 0)
		} else if !bridge.OfAnotherDelivery(h.Name) {
			add(h)
		}
	}
	if omitted > 0 {
		p.Headers[bridge.HeaderOmitted] = omitted
	}
	p.MessageId = cmp.Or(p.MessageId, e.ID.String())
	return p
}

func timestampOf(h event.Header) (seconds int64, ok bool) {
	if h.Name != timestampHeader {
		return 0, false
	}
	seconds, err := strconv.ParseInt(string(h.Value), 10, 64)
	return seconds, err == nil
}
