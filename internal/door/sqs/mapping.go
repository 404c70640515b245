package sqs

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/event/pack"
	"waybill/internal/protocol/sqs"
)

// Message attributes for what an event has and an SQS message has not.
const (
	typeAttribute           = "waybill-type"
	versionAttribute        = "waybill-version"
	contentTypeAttribute    = "content-type"
	keyAttribute            = "waybill-key"
	idempotencyKeyAttribute = "waybill-idempotency-key"
	tombstoneAttribute      = "waybill-tombstone"
)

const traceHeader = "AWSTraceHeader"

// properties is what a message has and an event has not. Its packed form is stored.
type properties struct{ sender, deduplicationID, trace string }

func (p properties) pack() []byte {
	b := make([]byte, 0, len(p.sender)+len(p.deduplicationID)+len(p.trace)+6)
	return pack.String(pack.String(pack.String(b, p.sender), p.deduplicationID), p.trace)
}

func propertiesOf(e *event.Event) properties {
	if e.Origin != event.SQS {
		return properties{}
	}
	r := pack.NewReader(e.Properties)
	return properties{sender: r.Text(), deduplicationID: r.Text(), trace: r.Text()}
}

type label struct {
	attribute string
	field     *string
}

func labelsOf(e *event.Event) [3]label {
	return [...]label{{typeAttribute, &e.Type}, {versionAttribute, &e.Version}, {contentTypeAttribute, &e.ContentType}}
}

// setHeaders stores checked attributes in an event. One moves to a field of the event only if
// attributesOf will give it back unchanged.
func setHeaders(e *event.Event, attributes named[attributeValue]) {
	if len(attributes) == 0 {
		return
	}
	labels := labelsOf(e)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value := attributes[name]
		header := event.Header{Name: name, Value: value.bytes()}
		if value.DataType != typeString {
			header.Type = value.DataType
		}
		i := slices.IndexFunc(labels[:], func(l label) bool { return l.attribute == name })
		if i >= 0 && header.Type == "" && len(header.Value) <= event.MaxLabelBytes {
			*labels[i].field = *value.StringValue
		} else {
			e.Headers = append(e.Headers, header)
		}
	}
}

// attributesOf returns all the message attributes of an event in a queue.
func attributesOf(e *event.Event, queue string) named[attributeValue] {
	attributes := named[attributeValue]{}
	for _, h := range e.Headers {
		if e.Origin == event.SQS {
			attributes[h.Name] = newAttributeValue(cmp.Or(h.Type, typeString), h.Value)
		} else if h.Name != "" && h.Name != sqs.BodyEncodingAttribute && sqs.IsText(h.Name) {
			attributes[h.Name] = textOrBinary(h.Value)
		}
	}
	for _, l := range labelsOf(e) {
		if *l.field != "" {
			attributes[l.attribute] = textOrBinary([]byte(*l.field))
		}
	}
	if e.Origin != event.SQS {
		attributes[idempotencyKeyAttribute] = textOrBinary([]byte(event.IdempotencyKey(e.ID, queue)))
		if delete(attributes, tombstoneAttribute); e.Tombstone() {
			attributes[tombstoneAttribute] = textOrBinary([]byte("true"))
		}
		if len(e.Key) > 0 && !sqs.IsToken(string(e.Key)) {
			attributes[keyAttribute] = textOrBinary(e.Key)
		}
	}
	return attributes
}

func textOrBinary(value []byte) attributeValue {
	if sqs.IsText(string(value)) {
		return newAttributeValue(typeString, value)
	}
	return newAttributeValue(typeBinary, value)
}

// sequenceNumber has AWS's 20 digits, so it sorts alike as text and as a number.
func sequenceNumber(id event.ID) string { return fmt.Sprintf("1%019d", id.Seq) }

type message struct {
	MessageID              string `json:"MessageId" xml:"MessageId"`
	ReceiptHandle          string
	MD5OfBody              string
	Body                   string
	Attributes             named[string]         `json:",omitempty" xml:"Attribute"`
	MD5OfMessageAttributes string                `json:",omitempty" xml:",omitempty"`
	MessageAttributes      named[attributeValue] `json:",omitempty" xml:"MessageAttribute"`
}

// firstSent gives the id and time that a message had before any move to a dead-letter queue, where
// it is a new event to the engine but the same message to SQS.
func firstSent(e *event.Event) (event.ID, int64) {
	id, sentAt := e.ID, e.Time
	for _, death := range e.Deaths {
		if death.Event.Seq < id.Seq {
			id, sentAt = death.Event, death.PublishedAt
		}
	}
	return id, sentAt
}

// selection is the attributes that a receive asks for.
type selection struct{ system, custom []string }

func (q *queue) message(d *delivery.Delivery, asked selection) message {
	e := d.Event
	id, _ := firstSent(e)
	m := message{MessageID: id.String(), ReceiptHandle: d.Receipt.String(), Body: string(e.Body)}
	if len(asked.system) > 0 {
		m.Attributes = q.systemAttributes(d)
		all := slices.Contains(asked.system, "All")
		maps.DeleteFunc(m.Attributes, func(name, value string) bool {
			return value == "" || !all && !slices.Contains(asked.system, name)
		})
	}
	if len(asked.custom) > 0 {
		m.MessageAttributes = attributesOf(e, q.Name)
		maps.DeleteFunc(m.MessageAttributes, func(name string, _ attributeValue) bool { return !asked.wantsCustom(name) })
	}
	if sqs.IsText(m.Body) {
		m.MD5OfBody = md5Hex(e.Body)
	} else {
		m.encodeBody(e.Body)
	}
	m.MD5OfMessageAttributes = attributesDigest(m.MessageAttributes)
	return m
}

// encodeBody adds its attribute whether or not the receiver asked, who could not otherwise tell
// the encoded body from a real one.
func (m *message) encodeBody(body []byte) {
	encoded := base64.StdEncoding.AppendEncode(nil, body)
	m.Body, m.MD5OfBody = string(encoded), md5Hex(encoded)
	if m.MessageAttributes == nil {
		m.MessageAttributes = named[attributeValue]{}
	}
	m.MessageAttributes[sqs.BodyEncodingAttribute] = newAttributeValue(typeString, []byte("base64"))
}

func (s selection) wantsCustom(name string) bool {
	return slices.ContainsFunc(s.custom, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, ".*")
		return pattern == name || pattern == "All" || pattern == "*" || wild && strings.HasPrefix(name, prefix)
	})
}

// systemAttributes leaves empty those that the message lacks.
func (q *queue) systemAttributes(d *delivery.Delivery) named[string] {
	e := d.Event
	own := propertiesOf(e)
	_, sentAt := firstSent(e)
	receives := int64(d.Receipt.Attempt)
	for _, death := range e.Deaths {
		receives += int64(death.Attempts)
	}
	attributes := named[string]{
		"SenderId":                         cmp.Or(own.sender, accountID),
		"SentTimestamp":                    decimal(sentAt),
		"ApproximateReceiveCount":          decimal(receives),
		"ApproximateFirstReceiveTimestamp": decimal(d.FirstAttemptAt),
		"MessageGroupId":                   sqs.AsToken(string(e.Key)),
		traceHeader:                        own.trace,
	}
	if len(e.Deaths) > 0 {
		attributes["DeadLetterQueueSourceArn"] = queueARN(q.region, e.Deaths[0].Subscription)
	}
	if q.fifo() {
		// FIFO clients count on both ids. An event with no key is unordered: a group of its own.
		attributes["MessageGroupId"] = cmp.Or(sqs.AsToken(string(e.Key)), e.ID.String())
		attributes["MessageDeduplicationId"] = cmp.Or(own.deduplicationID, e.ID.String())
		attributes["SequenceNumber"] = sequenceNumber(e.ID)
	}
	return attributes
}
