package sqs

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

const traceHeader = "AWSTraceHeader"

type message struct {
	MessageID              string `json:"MessageId" xml:"MessageId"`
	ReceiptHandle          string
	MD5OfBody              string
	Body                   string
	Attributes             named[string]         `json:",omitempty" xml:"Attribute"`
	MD5OfMessageAttributes string                `json:",omitempty" xml:",omitempty"`
	MessageAttributes      named[attributeValue] `json:",omitempty" xml:"MessageAttribute"`
}

// selection is the attributes that a receive asks for.
type selection struct{ system, custom []string }

func (q *queue) message(d *delivery.Delivery, asked selection) message {
	e := d.Event
	id, _ := awsapi.FirstSent(e)
	m := message{MessageID: id.String(), ReceiptHandle: d.Receipt.String(), Body: string(e.Body)}
	if len(asked.system) > 0 {
		m.Attributes = q.systemAttributes(d)
		all := slices.Contains(asked.system, "All")
		maps.DeleteFunc(m.Attributes, func(name, value string) bool {
			return value == "" || !all && !slices.Contains(asked.system, name)
		})
	}
	if len(asked.custom) > 0 {
		m.MessageAttributes = awsapi.AttributesOf(e, q.Name)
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
	m.MessageAttributes[sqs.BodyEncodingAttribute] = awsapi.NewAttributeValue(awsapi.TypeString, []byte("base64"))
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
	own := awsapi.PropertiesOf(e)
	_, sentAt := awsapi.FirstSent(e)
	receives := int64(d.Receipt.Attempt)
	for _, death := range e.Deaths {
		receives += int64(death.Attempts)
	}
	attributes := named[string]{
		"SenderId":                         cmp.Or(own.Sender, awsapi.AccountID),
		"SentTimestamp":                    decimal(sentAt),
		"ApproximateReceiveCount":          decimal(receives),
		"ApproximateFirstReceiveTimestamp": decimal(d.FirstAttemptAt),
		"MessageGroupId":                   sqs.AsToken(string(e.Key)),
		traceHeader:                        own.Trace,
	}
	if len(e.Deaths) > 0 {
		attributes["DeadLetterQueueSourceArn"] = queueARN(q.region, e.Deaths[0].Subscription)
	}
	if q.fifo() {
		// FIFO clients count on both ids. An event with no key is unordered: a group of its own.
		attributes["MessageGroupId"] = cmp.Or(sqs.AsToken(string(e.Key)), e.ID.String())
		attributes["MessageDeduplicationId"] = cmp.Or(own.DeduplicationID, e.ID.String())
		attributes["SequenceNumber"] = awsapi.SequenceNumber(e.ID)
	}
	return attributes
}
