package event

import (
	"time"

	"waybill/internal/event/pack"
)

// A stored event starts with these bits, which say which optional parts follow.
const (
	hasHeaders uint16 = 1 << iota
	hasDedupKey
	hasProducedAt
	hasSchedule
	hasOrigin
	hasAlsoTypes
	hasDeaths
	// These are values themselves, and nothing follows for them.
	caselessHeaders
	hasDelay
)

func bitIf(set bool, bit uint16) uint16 {
	if set {
		return bit
	}
	return 0
}

func (e *Event) encode(b []byte) []byte {
	parts := bitIf(len(e.Headers) > 0, hasHeaders) |
		bitIf(e.DedupKey != "", hasDedupKey) |
		bitIf(e.ProducedAt != 0, hasProducedAt) |
		bitIf(e.Delay != 0 || e.HasTTL || e.Priority != 0, hasSchedule) |
		bitIf(e.Origin != HTTP || e.Properties != nil, hasOrigin) |
		bitIf(len(e.AlsoTypes) > 0, hasAlsoTypes) |
		bitIf(len(e.Deaths) > 0, hasDeaths) |
		bitIf(e.CaselessHeaders, caselessHeaders) |
		bitIf(e.HasDelay, hasDelay)
	b = pack.Uint(b, parts)
	b = pack.Bytes(b, e.Key)
	b = pack.String(b, e.Type)
	b = pack.String(b, e.Version)
	b = pack.String(b, e.ContentType)
	b = pack.Bytes(b, e.Body)
	if parts&hasHeaders != 0 {
		b = pack.Uint(b, len(e.Headers))
		for _, h := range e.Headers {
			b = pack.String(pack.Bytes(pack.String(b, h.Name), h.Value), h.Type)
		}
	}
	if parts&hasDedupKey != 0 {
		b = pack.String(b, e.DedupKey)
	}
	if parts&hasProducedAt != 0 {
		b = pack.Int(b, e.ProducedAt)
	}
	if parts&hasSchedule != 0 {
		b = pack.Uint(encodeTTL(pack.Int(b, e.Delay), e.TTL, e.HasTTL), e.Priority)
	}
	if parts&hasOrigin != 0 {
		b = pack.Bytes(pack.Uint(b, e.Origin), e.Properties)
	}
	if parts&hasAlsoTypes != 0 {
		b = encodeStrings(b, e.AlsoTypes)
	}
	if parts&hasDeaths != 0 {
		b = pack.Uint(b, len(e.Deaths))
		for i := range e.Deaths {
			b = e.Deaths[i].encode(b)
		}
	}
	return b
}

func (e *Event) decode(r *pack.Reader, previous *Event) {
	parts := uint16(r.Uint())
	e.CaselessHeaders, e.HasDelay = parts&caselessHeaders != 0, parts&hasDelay != 0
	e.Key = r.Bytes()
	e.Type = r.TextLike(previous.Type)
	e.Version = r.TextLike(previous.Version)
	e.ContentType = r.TextLike(previous.ContentType)
	e.Body = r.Bytes()
	if parts&hasHeaders != 0 {
		e.Headers = make([]Header, r.Count())
		for i := range e.Headers {
			e.Headers[i] = Header{Name: r.Text(), Value: r.Bytes(), Type: r.Text()}
		}
	}
	if parts&hasDedupKey != 0 {
		e.DedupKey = r.Text()
	}
	if parts&hasProducedAt != 0 {
		e.ProducedAt = r.Int()
	}
	if parts&hasSchedule != 0 {
		e.Delay = time.Duration(r.Int())
		e.TTL, e.HasTTL = decodeTTL(r)
		e.Priority = uint8(r.Uint())
	}
	if parts&hasOrigin != 0 {
		e.Origin, e.Properties = Protocol(r.Uint()), r.Bytes()
	}
	if parts&hasAlsoTypes != 0 {
		e.AlsoTypes = decodeStrings(r)
	}
	if parts&hasDeaths != 0 {
		e.Deaths = make([]Death, r.Count())
		for i := range e.Deaths {
			e.Deaths[i].decode(r)
		}
	}
}

func (d *Death) encode(b []byte) []byte {
	b = pack.String(b, d.Subscription)
	b = pack.Uint(b, d.Reason)
	b = pack.Int(b, d.Count)
	b = pack.Int(b, d.FirstAt)
	b = pack.Int(b, d.LastAt)
	b = pack.Uint(pack.Int(d.Event.Pack(b), d.PublishedAt), d.Attempts)
	b = pack.String(b, d.Topic)
	b = encodeStrings(b, d.Types)
	return encodeTTL(b, d.TTL, d.HasTTL)
}

func (d *Death) decode(r *pack.Reader) {
	*d = Death{
		Subscription: r.Text(), Reason: DeathReason(r.Uint()), Count: r.Int(),
		FirstAt: r.Int(), LastAt: r.Int(), Event: UnpackID(r), PublishedAt: r.Int(), Attempts: uint32(r.Uint()),
		Topic: r.Text(), Types: decodeStrings(r),
	}
	d.TTL, d.HasTTL = decodeTTL(r)
}

func encodeTTL(b []byte, ttl time.Duration, set bool) []byte {
	if !set {
		ttl = -1
	}
	return pack.Int(b, ttl)
}

func decodeTTL(r *pack.Reader) (ttl time.Duration, set bool) {
	ttl = time.Duration(r.Int())
	return max(ttl, 0), ttl >= 0
}

func encodeStrings(b []byte, list []string) []byte {
	b = pack.Uint(b, len(list))
	for _, s := range list {
		b = pack.String(b, s)
	}
	return b
}

func decodeStrings(r *pack.Reader) (list []string) {
	for range r.Count() {
		list = append(list, r.Text())
	}
	return list
}

// Clone returns a copy that shares no memory with the event, and so keeps no chunk alive.
func (e *Event) Clone() *Event {
	c := &Event{ID: e.ID, Time: e.Time}
	c.decode(pack.NewReader(e.encode(make([]byte, 0, e.Size()+framingBytes))), e)
	return c
}

// AppendContent appends all of the event but its ID and Time, in a form that differs if any of it does.
// It is the stored encoding, so a digest of it stays good from one release to the next.
func (e *Event) AppendContent(b []byte) []byte { return e.encode(b) }
