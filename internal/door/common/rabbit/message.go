package rabbit

import (
	"strconv"
	"time"

	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

// Headers that stand for an event's own fields.
const (
	headerKey            = "waybill-key"
	headerType           = "waybill-type"
	headerVersion        = "waybill-version"
	headerIdempotencyKey = "waybill-idempotency-key"
	headerDelay          = "waybill-delay"
	headerTombstone      = "waybill-tombstone"
)

// Headers under which other doors, and hash exchanges, see a message's properties.
const (
	headerMessageID     = "amqp-message-id"
	headerCorrelationID = "amqp-correlation-id"
	headerTimestamp     = "amqp-timestamp"
)

var shownProperties = [...]struct {
	property wire.Property
	header   string
}{
	{wire.MessageID, headerMessageID}, {wire.CorrelationID, headerCorrelationID}, {wire.ReplyTo, "amqp-reply-to"},
	{wire.ContentEncoding, "amqp-content-encoding"}, {wire.Type, "amqp-type"},
}

// Event.Properties of a message is its exchange as a short string, which a stream would otherwise
// forget, and then its properties as the publisher sent them.

// AppendStored writes that form.
func AppendStored(b []byte, exchange string, properties []byte) []byte {
	return append(append(append(b, byte(len(exchange))), exchange...), properties...)
}

// NewEvent starts the event of a message, which Entrance.Describe completes. stored is from AppendStored.
func NewEvent(routingKey string, stored, body []byte) event.Event {
	return event.Event{Origin: event.AMQP, Type: routingKey, Body: body, Properties: stored}
}

// StoredProperties gives the properties of an event that was published as a message, or nil.
func StoredProperties(e *event.Event) (exchange, properties []byte) {
	if e.Origin != event.AMQP {
		return nil, nil
	}
	d := wire.Decode(e.Properties)
	return d.ShortBytes(), d.Rest()
}

// describe fills in what the broker and other doors need to know of a message's properties.
// It reports whether they hold a BCC header, which consumers must not see.
func describe(e *event.Event, p *wire.Properties, delayedExchange bool) (hasBCC bool, err error) {
	e.ContentType = string(p[wire.ContentType])
	if p[wire.Priority] != nil {
		e.Priority = p[wire.Priority][0]
	}
	if expiration := p[wire.Expiration]; expiration != nil {
		ms, err := strconv.ParseInt(string(expiration), 10, 64)
		if err != nil || ms < 0 || ms > maxMilliseconds {
			return false, PreconditionFailed.Because("invalid expiration '%s': expected milliseconds, up to ten years", expiration)
		}
		e.TTL, e.HasTTL = time.Duration(ms)*time.Millisecond, true
	}
	for name, v := range wire.Table(p[wire.Headers]).All() {
		if len(e.Headers) > event.MaxHeaders {
			break // which CheckLimits refuses
		}
		switch string(name) {
		case headerKey:
			e.Key = v.Text()
			continue
		case headerVersion:
			e.Version = string(v.Text())
			continue
		case "CC", "BCC":
			if err := alsoRoute(e, name, v); err != nil {
				return false, err
			}
			if string(name) == "BCC" {
				hasBCC = true
				continue
			}
		case headerDelay:
			if e.Delay, err = duration(v); err != nil {
				return false, PreconditionFailed.Because("invalid header '%s': %v", headerDelay, err)
			}
			e.HasDelay = true
		case "x-delay":
			// As in RabbitMQ's plugin, a value that is no delay sends the message on at once.
			if delay, err := duration(v); err == nil && delayedExchange {
				e.Delay, e.HasDelay = delay, true
			}
		}
		e.Headers = append(e.Headers, event.Header{Name: string(name), Value: v.Text(), Type: v.Kind()})
	}
	showProperties(e, p)
	return hasBCC, nil
}

func alsoRoute(e *event.Event, header []byte, keys wire.Value) error {
	if keys.Tag != wire.TagArray {
		return PreconditionFailed.Because("invalid message: header '%s' must be an array, not %s", header, keys.Kind())
	}
	for key := range keys.Items() {
		if len(e.AlsoTypes) == MaxExtraRoutingKeys {
			return PreconditionFailed.Because("invalid message: more than %d keys in CC and BCC", MaxExtraRoutingKeys)
		}
		if key.Tag == wire.TagString {
			e.AlsoTypes = append(e.AlsoTypes, string(key.Data))
		}
	}
	return nil
}

// MaxExtraRoutingKeys bounds a message's CC and BCC together.
const MaxExtraRoutingKeys = 1024

func showProperties(e *event.Event, p *wire.Properties) {
	for _, shown := range shownProperties {
		if value := p[shown.property]; len(value) > 0 {
			e.Headers = append(e.Headers, event.Header{Name: shown.header, Value: value})
		}
	}
	if p[wire.SentAt] != nil {
		seconds, _ := wire.Value{Tag: 'l', Data: p[wire.SentAt]}.Int()
		e.Headers = append(e.Headers, event.Header{Name: headerTimestamp, Value: strconv.AppendInt(nil, seconds, 10)})
	}
}
