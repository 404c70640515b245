package wire

import (
	"time"

	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// Delivery is one item of the answer to a receive.
type Delivery struct {
	Receipt        string
	IdempotencyKey string
	Attempt        uint32
	Generation     uint32
	Lease          time.Duration
	EventID        string
	Topic          string
	Time           time.Time
	Key            string
	Type           string
	Version        string
	ContentType    string
	Headers        map[string]string
	Body           []byte
}

// BeginDeliveries empties b and starts the answer to a receive, whose n leases last as long as lease.
func BeginDeliveries(b []byte, n int, subscription string, lease time.Duration) []byte {
	// An idempotency key is the event's id and an ending that a subscription's deliveries share.
	var id event.ID
	ending := event.IdempotencyKey(id, subscription)[len(id.String()):]
	return pack.Int(pack.String(Begin(b, n), ending), lease)
}

// AppendDelivery adds one delivery.
func AppendDelivery(b, receipt []byte, attempt, generation uint32, topic string, e *event.Event) []byte {
	b = appendID(b, e.ID)
	b = pack.Bytes(b, receipt)
	b = pack.Uint(b, attempt)
	b = pack.Uint(b, generation)
	b = pack.String(b, topic)
	b = pack.Int(b, e.Time)
	return appendContent(b, e)
}

// AppendFromServer follows the last delivery, and marks the one at that index as the server's own event.
func AppendFromServer(b []byte, index int) []byte { return pack.Uint(b, index) }

// ReadDeliveries decodes the answer to a receive, converting each item with as, and passing those
// that are the server's own to markFromServer. Bodies alias b.
func ReadDeliveries[T any](b []byte, as func(Delivery) T, markFromServer func(*T)) ([]T, error) {
	r, n := open(b, 12)
	ending := r.Text()
	d := Delivery{Lease: time.Duration(r.Int())}
	deliveries := make([]T, n)
	var texts arena
	for i := range deliveries {
		id := r.Bytes()
		d.IdempotencyKey = texts.join(id, ending)
		d.EventID = d.IdempotencyKey[:len(id)]
		d.Receipt = texts.text(r.Bytes())
		d.Attempt, d.Generation = uint32(r.Uint()), uint32(r.Uint())
		d.Topic = r.TextLike(d.Topic)
		d.Time = time.UnixMilli(r.Int()).UTC()
		d.Key = texts.text(r.Bytes())
		d.Type = r.TextLike(d.Type)
		d.Version = r.TextLike(d.Version)
		d.ContentType = r.TextLike(d.ContentType)
		d.Headers = nil
		if headers := r.Count(); headers > 0 {
			d.Headers = make(map[string]string, min(headers, event.MaxHeaders))
			for range headers {
				name := r.Text()
				d.Headers[name] = texts.text(r.Bytes())
			}
		}
		d.Body = r.Bytes()
		deliveries[i] = as(d)
	}
	for r.More() {
		index := r.Uint()
		if index >= uint64(n) {
			return nil, ErrMalformed
		}
		markFromServer(&deliveries[index])
	}
	return deliveries, finish(r)
}

// Acks encodes an ack of the receipts.
func Acks(receipts []string, duplicate bool) []byte {
	b := appendFlag(Begin(make([]byte, 0, 16+40*len(receipts)), len(receipts)), duplicate)
	for _, receipt := range receipts {
		// The length is one more than the text's, as pack.Bytes writes it.
		b = append(pack.Uint(b, len(receipt)+1), receipt...)
	}
	return b
}

// ReadAcks decodes an ack of at most limit receipts.
func ReadAcks(b []byte, limit int) (receipts []string, duplicate bool, err error) {
	r, n := open(b, 1)
	if n > limit {
		return nil, false, event.TooLarge("receipts", n, limit)
	}
	duplicate = r.Uint() != 0
	receipts = make([]string, n)
	var texts arena
	for i := range receipts {
		receipts[i] = texts.text(r.Bytes())
	}
	return receipts, duplicate, finish(r)
}

// AppendResult adds the answer for one receipt.
func AppendResult(b []byte, accepted bool) []byte { return appendFlag(b, accepted) }

// ReadResults decodes the answer to an ack, as one of two values for each receipt.
func ReadResults[T any](b []byte, accepted, stale T) ([]T, error) {
	r, n := open(b, 1)
	results := make([]T, n)
	for i := range results {
		results[i] = stale
		if r.Uint() != 0 {
			results[i] = accepted
		}
	}
	return results, finish(r)
}
