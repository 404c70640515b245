package bridge

import (
	"strconv"

	"waybill/internal/broker/delivery"
	"waybill/internal/event"
)

// Headers for what an event or a delivery has, and another broker's message has not.
const (
	HeaderKey            = "waybill-key"
	HeaderType           = "waybill-type"
	HeaderVersion        = "waybill-version"
	HeaderContentType    = "content-type"
	HeaderIdempotencyKey = "waybill-idempotency-key"
	HeaderGeneration     = "waybill-generation"
	HeaderTombstone      = "waybill-tombstone"
	HeaderOmitted        = "waybill-headers-omitted"
)

// DeliveryHeaders are what every destination adds: the idempotency key and, after a replay, the generation.
func DeliveryHeaders(subscription string, d *delivery.Delivery) []event.Header {
	headers := []event.Header{{Name: HeaderIdempotencyKey, Value: []byte(event.IdempotencyKey(d.Event.ID, subscription))}}
	if d.Generation > 0 {
		headers = append(headers, event.Header{Name: HeaderGeneration, Value: strconv.AppendUint(nil, uint64(d.Generation), 10)})
	}
	return headers
}

// OfAnotherDelivery reports whether an event's header describes the hop that brought it here.
// Passed on, it would be taken for this delivery's.
func OfAnotherDelivery(name string) bool {
	return name == HeaderIdempotencyKey || name == HeaderGeneration || name == HeaderTombstone
}

// WithTombstone marks a tombstone, for a broker that cannot tell it from an empty body.
func WithTombstone(headers []event.Header, e *event.Event) []event.Header {
	if !e.Tombstone() {
		return headers
	}
	return WithLabel(headers, HeaderTombstone, "true")
}

// WithLabel adds a header unless its value is empty.
func WithLabel(headers []event.Header, name, value string) []event.Header {
	if value == "" {
		return headers
	}
	return append(headers, event.Header{Name: name, Value: []byte(value)})
}
