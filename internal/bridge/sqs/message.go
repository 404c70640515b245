package sqs

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"waybill/internal/bridge"
	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	rules "waybill/internal/protocol/sqs"
)

// The values of rules.BodyEncodingAttribute.
const (
	base64Body = "base64"
	emptyBody  = "empty"
)

// timeAttribute has the producer's time, since SQS sets a message's own.
const timeAttribute = "waybill-time"

func messageOf(received *types.Message) bridge.Message {
	id := aws.ToString(received.MessageId)
	m := bridge.Message{Position: "message " + id}
	e := &m.Event
	e.DedupKey, e.Body = id, []byte(aws.ToString(received.Body))
	e.ProducedAt, _ = strconv.ParseInt(received.Attributes[string(types.MessageSystemAttributeNameSentTimestamp)], 10, 64)
	if group := received.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)]; group != "" {
		e.Key = []byte(group)
	}
	for _, name := range slices.Sorted(maps.Keys(received.MessageAttributes)) {
		attribute := received.MessageAttributes[name]
		value := attribute.BinaryValue
		if attribute.StringValue != nil {
			value = []byte(*attribute.StringValue)
		}
		switch name {
		case bridge.HeaderKey:
			e.Key = value
		case bridge.HeaderType:
			e.Type = string(value)
		case bridge.HeaderVersion:
			e.Version = string(value)
		case bridge.HeaderContentType:
			e.ContentType = string(value)
		case rules.BodyEncodingAttribute:
			m.Unfit = decodeBody(e, string(value))
		case timeAttribute:
			if at, err := time.Parse(time.RFC3339, string(value)); err == nil {
				e.ProducedAt = cmp.Or(bridge.ProducedAt(at), e.ProducedAt)
				break
			}
			fallthrough
		default:
			header := event.Header{Name: name, Value: value}
			if dataType := aws.ToString(attribute.DataType); dataType != "String" {
				header.Type = dataType
			}
			e.Headers = append(e.Headers, header)
		}
	}
	return m
}

func decodeBody(e *event.Event, encoding string) error {
	if encoding == emptyBody {
		e.Body = []byte{}
		return nil
	}
	decoded, err := base64.StdEncoding.AppendDecode([]byte{}, e.Body) // Nil would be a tombstone.
	if encoding != base64Body || err != nil {
		return fmt.Errorf("its body is not in the encoding %.40q that %s names", encoding, rules.BodyEncodingAttribute)
	}
	e.Body = decoded
	return nil
}

func sendInputOf(subscription string, d *delivery.Delivery, fifo bool) *sqs.SendMessageInput {
	e := d.Event
	own := bridge.WithTombstone(bridge.DeliveryHeaders(subscription, d), e)
	input := &sqs.SendMessageInput{MessageBody: new(string(e.Body))}
	if len(e.Body) == 0 {
		input.MessageBody, own = new("-"), bridge.WithLabel(own, rules.BodyEncodingAttribute, emptyBody)
	} else if !rules.IsText(*input.MessageBody) {
		input.MessageBody, own = new(base64.StdEncoding.EncodeToString(e.Body)), bridge.WithLabel(own, rules.BodyEncodingAttribute, base64Body)
	}
	if fifo {
		// An event with no key is unordered: a group of its own.
		input.MessageGroupId = new(cmp.Or(rules.AsToken(string(e.Key)), e.ID.String()))
		id := event.IdempotencyKey(e.ID, subscription)
		if d.Generation > 0 {
			// SQS would otherwise swallow a replay as a repeat.
			id = fmt.Sprintf("%s:%d", id, d.Generation)
		}
		input.MessageDeduplicationId = new(rules.AsToken(id))
	}
	if aws.ToString(input.MessageGroupId) != string(e.Key) {
		own = bridge.WithLabel(own, bridge.HeaderKey, string(e.Key))
	}
	own = bridge.WithLabel(own, bridge.HeaderType, e.Type)
	own = bridge.WithLabel(own, bridge.HeaderVersion, e.Version)
	own = bridge.WithLabel(own, bridge.HeaderContentType, e.ContentType)
	input.MessageAttributes = attributesOf(own, e)
	return input
}

// attributesOf has all of own, then those of the event's headers that SQS has room and words for,
// then a count of the rest, and last the producer's time if there is still room.
func attributesOf(own []event.Header, e *event.Event) map[string]types.MessageAttributeValue {
	attributes := map[string]types.MessageAttributeValue{}
	for _, h := range own {
		attributes[h.Name] = attributeOf(h)
	}
	last := map[string]event.Header{}
	var names []string
	for _, h := range e.Headers {
		if _, taken := attributes[h.Name]; taken || bridge.OfAnotherDelivery(h.Name) || h.Name == rules.BodyEncodingAttribute {
			continue
		}
		if _, repeated := last[h.Name]; !repeated {
			names = append(names, h.Name)
		}
		last[h.Name] = h
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return !rules.IsAttributeName(name) || name == bridge.HeaderOmitted || len(last[name].Value) == 0
	})
	if room := rules.MaxAttributes - len(attributes); len(last) > min(len(names), room) {
		names = names[:min(len(names), room-1)]
		attributes[bridge.HeaderOmitted] = attributeOf(event.Header{Type: "Number", Value: strconv.AppendInt(nil, int64(len(last)-len(names)), 10)})
	}
	for _, name := range names {
		attributes[name] = attributeOf(last[name])
	}
	if _, taken := attributes[timeAttribute]; !taken && e.ProducedAt != 0 && len(attributes) < rules.MaxAttributes {
		attributes[timeAttribute] = attributeOf(event.Header{Value: bridge.TimeOf(e).UTC().AppendFormat(nil, time.RFC3339Nano)})
	}
	return attributes
}

func attributeOf(h event.Header) types.MessageAttributeValue {
	switch base, _, _ := strings.Cut(h.Type, "."); {
	case base == "Binary":
		return types.MessageAttributeValue{DataType: &h.Type, BinaryValue: h.Value}
	case !rules.IsText(string(h.Value)):
		return types.MessageAttributeValue{DataType: new("Binary"), BinaryValue: h.Value}
	case base == "Number", base == "String":
		return types.MessageAttributeValue{DataType: &h.Type, StringValue: new(string(h.Value))}
	}
	return types.MessageAttributeValue{DataType: new("String"), StringValue: new(string(h.Value))}
}
