package rabbit

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"waybill/internal/broker/delivery"
	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

const (
	persistent = 2
	// Of a header frame, this much is kept for all but the headers that another door's event brings.
	reservedHeaderBytes = 2048
)

// Rendering is how a queue's deliveries become messages.
type Rendering struct {
	Queue string
	// countsDeliveries adds x-delivery-count, as quorum queues do, and streamed adds x-stream-offset.
	countsDeliveries, streamed bool
	// alwaysKeyed adds the idempotency key to AMQP messages too, at the price of an exact round trip.
	alwaysKeyed bool
}

// Rendering is that of a get.
func (q *Queue) Rendering() Rendering {
	return Rendering{Queue: q.Name, countsDeliveries: q.Type() == quorum, streamed: q.IsStream}
}

// Properties gives the properties with which to deliver an event. A message that needs no change
// costs nothing: it leaves with the bytes it came with.
func (s *Rendering) Properties(d *delivery.Delivery, frameBytes int) []byte {
	e := d.Event
	keyed, counted, streamed := s.alwaysKeyed || e.Origin != event.AMQP, s.countsDeliveries && d.Receipt.Attempt > 1, s.streamed
	_, stored := StoredProperties(e)
	if stored != nil && len(e.Deaths) == 0 && !keyed && !counted && !streamed {
		return stored
	}
	var p wire.Properties
	if stored == nil || p.Split(stored) != nil {
		p = foreignProperties(e, frameBytes-reservedHeaderBytes)
	}
	var added wire.Table
	if len(e.Deaths) > 0 {
		added = deathHeaders(e, p[wire.Headers])
		p[wire.Expiration] = nil
	}
	if keyed {
		added = added.With(headerIdempotencyKey, wire.String(event.IdempotencyKey(e.ID, s.Queue)))
	}
	if counted {
		added = added.With("x-delivery-count", wire.Int(int64(d.Receipt.Attempt)-1))
	}
	if streamed {
		added = added.With(argStreamOffset, wire.Int(e.ID.Offset))
	}
	p[wire.Headers] = append(wire.Table(p[wire.Headers]).Without(func(name string) bool {
		_, replaced := added.Get(name)
		return replaced
	}), added...)
	return p.Append(nil)
}

// foreignProperties describes an event from another door. A header frame cannot be split, and a
// client would drop its connection at one that is too large, so headers beyond roomBytes are
// left out and counted.
func foreignProperties(e *event.Event, roomBytes int) (p wire.Properties) {
	var headers wire.Table
	var omitted int64
	add := func(name string, value []byte) {
		v := wire.Value{Tag: wire.TagString, Data: value}
		if value == nil {
			v.Tag = wire.TagVoid
		} else if !utf8.Valid(value) {
			v.Tag = wire.TagBytes
		}
		const overheadBytes = 6
		if len(name) > wire.MaxShortBytes || !utf8.ValidString(name) || len(headers)+len(name)+len(value)+overheadBytes > roomBytes {
			omitted++
			return
		}
		headers = headers.With(name, v)
	}
	own := map[string]bool{}
	addOwn := func(name string, value []byte) {
		if len(value) > 0 {
			own[name] = true
			add(name, value)
		}
	}
	// A producer's own header of this name must not pass for a deletion.
	if own[headerTombstone] = true; e.Tombstone() {
		add(headerTombstone, []byte("true"))
	}
	addOwn(headerKey, e.Key)
	addOwn(headerVersion, []byte(e.Version))
	if len(e.Type) > wire.MaxShortBytes {
		addOwn(headerType, []byte(e.Type))
	}
	if len(e.ContentType) > wire.MaxShortBytes {
		addOwn("content-type", []byte(e.ContentType))
	} else if e.ContentType != "" {
		p[wire.ContentType] = []byte(e.ContentType)
	}
	// A table has one value for a name, and everywhere else the last of several is the one that counts.
	for _, h := range slices.Backward(e.Headers) {
		if !own[h.Name] {
			own[h.Name] = true
			add(h.Name, h.Value)
		}
	}
	if omitted > 0 {
		headers = headers.With("waybill-headers-omitted", wire.Int(omitted))
	}
	p[wire.Headers] = headers
	p[wire.DeliveryMode] = []byte{persistent}
	p[wire.MessageID] = e.ID.Append(nil)
	p[wire.SentAt] = wire.Timestamp(e.Time / 1000).Data
	if e.Priority > 0 {
		p[wire.Priority] = []byte{e.Priority}
	}
	return p
}

var deathReasons = map[event.DeathReason]string{
	event.DeathRejected: "rejected", event.DeathExpired: "expired", event.DeathOverflow: "maxlen", event.DeathExhausted: "delivery_limit",
}

// deathHeaders gives x-death and its companions. original is the message's own headers.
func deathHeaders(e *event.Event, original wire.Table) wire.Table {
	entries := make([]wire.Value, len(e.Deaths))
	first := &e.Deaths[0]
	for i := range e.Deaths {
		death := &e.Deaths[i]
		if death.FirstAt <= first.FirstAt {
			first = death
		}
		entry := wire.Table{}.
			With("count", wire.Int(death.Count)).
			With("reason", wire.String(deathReasons[death.Reason])).
			With("queue", wire.String(death.Subscription)).
			With("time", wire.Timestamp(death.FirstAt/1000)).
			With("exchange", wire.String(death.Topic)).
			With("routing-keys", visibleKeys(death.Types, original))
		if death.HasTTL {
			entry = entry.With("original-expiration", wire.String(strconv.FormatInt(death.TTL.Milliseconds(), 10)))
		}
		entries[i] = wire.Nested(entry)
	}
	headers := wire.Table{}.With("x-death", wire.Array(entries...))
	return withDeath(withDeath(headers, "x-first-death-", first), "x-last-death-", &e.Deaths[0])
}

func withDeath(headers wire.Table, prefix string, death *event.Death) wire.Table {
	return headers.
		With(prefix+"reason", wire.String(deathReasons[death.Reason])).
		With(prefix+"queue", wire.String(death.Subscription)).
		With(prefix+"exchange", wire.String(death.Topic))
}

// visibleKeys leaves out the routing keys that came from BCC.
func visibleKeys(keys []string, headers wire.Table) wire.Value {
	copied := map[string]bool{}
	cc, _ := headers.Get("CC")
	for key := range cc.Items() {
		copied[string(key.Data)] = true
	}
	var visible []wire.Value
	for i, key := range keys {
		if i == 0 || copied[key] {
			visible = append(visible, wire.String(key))
		}
	}
	return wire.Array(visible...)
}
