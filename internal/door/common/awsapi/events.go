package awsapi

import (
	"cmp"
	"maps"
	"slices"

	"waybill/internal/event"
	"waybill/internal/event/pack"
	"waybill/internal/protocol/sqs"
)

// Message attributes for what an event has and a message has not. protocol/sqs has those that a sender can set too.
const (
	keyAttribute            = "waybill-key"
	idempotencyKeyAttribute = "waybill-idempotency-key"
	tombstoneAttribute      = "waybill-tombstone"
)

// Properties is what a message has and an event has not. Its packed form is stored.
type Properties struct {
	Sender, DeduplicationID, Trace string
	// The rest is SNS's. Variants holds the texts that replace the body for some protocols.
	Subject  string
	Variants map[string]string
	// Confirmation marks the request to an endpoint to confirm its subscription.
	Confirmation bool
}

// Pack is for event.Event.Properties.
func (p Properties) Pack() []byte {
	b := make([]byte, 0, len(p.Sender)+len(p.DeduplicationID)+len(p.Trace)+6)
	b = pack.String(pack.String(pack.String(b, p.Sender), p.DeduplicationID), p.Trace)
	if p.Subject == "" && len(p.Variants) == 0 && !p.Confirmation {
		return b
	}
	kind := 0
	if p.Confirmation {
		kind = 1
	}
	b = pack.Uint(pack.Uint(pack.String(b, p.Subject), kind), len(p.Variants))
	for _, protocol := range slices.Sorted(maps.Keys(p.Variants)) {
		b = pack.String(pack.String(b, protocol), p.Variants[protocol])
	}
	return b
}

// PropertiesOf gives none for an event from another door.
func PropertiesOf(e *event.Event) Properties {
	if !e.Origin.IsAWS() {
		return Properties{}
	}
	r := pack.NewReader(e.Properties)
	p := Properties{Sender: r.Text(), DeduplicationID: r.Text(), Trace: r.Text()}
	if r.More() {
		p.Subject, p.Confirmation, p.Variants = r.Text(), r.Uint() == 1, map[string]string{}
		for range r.Count() {
			protocol := r.Text()
			p.Variants[protocol] = r.Text()
		}
	}
	return p
}

type label struct {
	attribute string
	field     *string
}

func labelsOf(e *event.Event) [3]label {
	return [...]label{{sqs.TypeAttribute, &e.Type}, {sqs.VersionAttribute, &e.Version}, {sqs.ContentTypeAttribute, &e.ContentType}}
}

// SetHeaders stores checked attributes in an event. One moves to a field of the event only if
// AttributesOf will give it back unchanged.
func SetHeaders(e *event.Event, attributes Named[AttributeValue]) {
	if len(attributes) == 0 {
		return
	}
	labels := labelsOf(e)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		value := attributes[name]
		header := event.Header{Name: name, Value: value.Bytes()}
		if value.DataType != TypeString {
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

// AttributesOf returns all the message attributes of an event in a queue.
func AttributesOf(e *event.Event, queue string) Named[AttributeValue] {
	attributes := Named[AttributeValue]{}
	for _, h := range e.Headers {
		if e.Origin.IsAWS() {
			attributes[h.Name] = NewAttributeValue(cmp.Or(h.Type, TypeString), h.Value)
		} else if h.Name != "" && h.Name != sqs.BodyEncodingAttribute && sqs.IsText(h.Name) {
			attributes[h.Name] = textOrBinary(h.Value)
		}
	}
	for _, l := range labelsOf(e) {
		if *l.field != "" {
			attributes[l.attribute] = textOrBinary([]byte(*l.field))
		}
	}
	if !e.Origin.IsAWS() {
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

func textOrBinary(value []byte) AttributeValue {
	if sqs.IsText(string(value)) {
		return NewAttributeValue(TypeString, value)
	}
	return NewAttributeValue(TypeBinary, value)
}

// FirstSent gives the id and time that a message had before any move to a dead-letter queue, where
// it is a new event to the engine but the same message to SQS.
func FirstSent(e *event.Event) (event.ID, int64) {
	id, sentAt := e.ID, e.Time
	for _, death := range e.Deaths {
		if death.Event.Seq < id.Seq {
			id, sentAt = death.Event, death.PublishedAt
		}
	}
	return id, sentAt
}
