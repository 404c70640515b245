package wire

import (
	"math"
	"time"

	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// MaxBatchHeaders bounds the headers of all a batch's events together. A header takes two bytes
// to send and thirty times that to hold, so the size of the request is not bound enough.
const MaxBatchHeaders = 1 << 20

const minEventBytes = 10

// AppendEvent adds an event to a batch.
func AppendEvent(b []byte, e *event.Event) []byte {
	b = appendContent(b, e)
	b = pack.String(b, e.DedupKey)
	b = pack.Uint(b, e.Priority)
	b = pack.Int(b, e.Delay)
	if b = appendFlag(b, e.HasTTL); e.HasTTL {
		b = pack.Int(b, e.TTL)
	}
	return b
}

func appendContent(b []byte, e *event.Event) []byte {
	b = pack.Bytes(b, e.Key)
	b = pack.String(b, e.Type)
	b = pack.String(b, e.Version)
	b = pack.String(b, e.ContentType)
	b = pack.Uint(b, len(e.Headers))
	for i := range e.Headers {
		b = pack.String(b, e.Headers[i].Name)
		b = pack.Bytes(b, e.Headers[i].Value)
	}
	return pack.Bytes(b, e.Body)
}

// CountEvents counts what ReadEvents would make of b, and allocates nothing for them.
func CountEvents(b []byte) (events, headers int) {
	r, events := open(b, minEventBytes)
	for range events {
		r.Bytes() // the key
		for range 3 {
			r.SkipText() // a label
		}
		count := r.Count()
		for range count {
			r.SkipText()
			r.Bytes()
		}
		headers += count
		r.Bytes()    // the body
		r.SkipText() // the dedup key
		r.Uint()
		r.Int()
		if r.Uint() != 0 {
			r.Int()
		}
	}
	return events, min(headers, MaxBatchHeaders)
}

// ReadEvents decodes a batch of at most limit events. Their keys, bodies and header values alias b.
func ReadEvents(b []byte, limit int) ([]event.Event, error) {
	r, n := open(b, minEventBytes)
	if n > limit {
		return nil, event.TooLarge("events", n, limit)
	}
	events := make([]event.Event, n)
	previous := new(event.Event)
	batchHeaders := 0
	for i := range events {
		e := &events[i]
		e.Key = r.Bytes()
		e.Type = r.TextLike(previous.Type)
		e.Version = r.TextLike(previous.Version)
		e.ContentType = r.TextLike(previous.ContentType)
		headers := r.Count()
		if batchHeaders += headers; batchHeaders > MaxBatchHeaders {
			return nil, event.TooLarge("headers in one batch", batchHeaders, MaxBatchHeaders)
		}
		e.Headers = readHeaders(r, headers, previous.Headers)
		e.Body = r.Bytes()
		e.DedupKey = r.Text()
		priority := r.Uint()
		e.Priority = uint8(priority)
		e.Delay = time.Duration(r.Int())
		if e.HasTTL = r.Uint() != 0; e.HasTTL {
			e.TTL = time.Duration(r.Int())
		}
		if priority > math.MaxUint8 || e.Delay < 0 || e.TTL < 0 {
			r.Fail()
		}
		previous = e
	}
	return events, finish(r)
}

func readHeaders(r *pack.Reader, n int, previous []event.Header) []event.Header {
	if n == 0 {
		return nil
	}
	headers := make([]event.Header, n)
	for i := range headers {
		var likely string
		if i < len(previous) {
			likely = previous[i].Name
		}
		headers[i] = event.Header{Name: r.TextLike(likely), Value: r.Bytes()}
	}
	return headers
}

// Placement is the answer for one event of a batch.
type Placement struct {
	ID         string
	Partition  int32
	Offset     int64
	Duplicate  bool
	Overflowed bool
}

// AppendPlacement adds the answer for one event.
func AppendPlacement(b []byte, id event.ID, duplicate, overflowed bool) []byte {
	b = appendID(b, id)
	b = pack.Int(b, id.Partition)
	b = pack.Int(b, id.Offset)
	return appendFlag(appendFlag(b, duplicate), overflowed)
}

// ReadPlacements decodes the answer to a batch, converting each item with as.
func ReadPlacements[T any](b []byte, as func(Placement) T) ([]T, error) {
	r, n := open(b, 5)
	placements := make([]T, n)
	var ids arena
	for i := range placements {
		placements[i] = as(Placement{
			ID: ids.text(r.Bytes()), Partition: int32(r.Int()), Offset: r.Int(),
			Duplicate: r.Uint() != 0, Overflowed: r.Uint() != 0,
		})
	}
	return placements, finish(r)
}
