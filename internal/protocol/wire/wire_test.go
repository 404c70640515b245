package wire_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

var sample = []event.Event{
	{Body: []byte{}},
	{
		Key: []byte("k\xff"), Type: "t", Version: "2", ContentType: "text/plain", Body: []byte("\x00body"), DedupKey: "d",
		Headers: []event.Header{{Name: "a", Value: []byte{}}, {Name: "a"}}, Priority: 255, Delay: time.Hour, HasTTL: true,
	},
}

func encode(events []event.Event) []byte {
	b := wire.Begin(nil, len(events))
	for i := range events {
		b = wire.AppendEvent(b, &events[i])
	}
	return b
}

func TestABatchIsWholeOrRefused(t *testing.T) {
	b := encode(sample)
	if got, err := wire.ReadEvents(b, 2); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := wire.ReadEvents(b, 1); !errors.Is(err, event.ErrTooLarge) {
		t.Errorf("over the limit: %v", err)
	}
	for n := range b {
		if _, err := wire.ReadEvents(b[:n], 2); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("cut to %d bytes: %v", n, err)
		}
	}
}

func TestDecodingDoesNotAllocateForEachEvent(t *testing.T) {
	const n = 1000
	e := event.Event{Key: []byte("key"), Type: "shipment.sent", Body: make([]byte, 1024)}
	batch, answer := wire.Begin(nil, n), wire.BeginDeliveries(nil, n, "warehouse", time.Second)
	for range n {
		batch, answer = wire.AppendEvent(batch, &e), wire.AppendDelivery(answer, []byte("receipt"), 1, 0, "shipments", &e)
	}
	allocations := testing.AllocsPerRun(3, func() {
		_, batchErr := wire.ReadEvents(batch, n)
		_, answerErr := wire.ReadDeliveries(answer, func(d wire.Delivery) wire.Delivery { return d }, nil)
		if err := errors.Join(batchErr, answerErr); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > n/20 {
		t.Errorf("%v allocations for %d events", allocations, n)
	}
}

func FuzzReaders(f *testing.F) {
	f.Add(encode(sample))
	f.Add(wire.Acks([]string{"a", "bc"}, true))
	f.Add(wire.AppendDelivery(wire.BeginDeliveries(nil, 1, "s", time.Second), []byte("r"), 1, 0, "t", &sample[1]))
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _, _ = wire.ReadAcks(b, 100)
		_, _ = wire.ReadResults(b, true, false)
		_, _ = wire.ReadPlacements(b, func(p wire.Placement) string { return p.ID })
		_, _ = wire.ReadDeliveries(b, func(d wire.Delivery) string { return d.EventID }, func(*string) {})
		if events, err := wire.ReadEvents(b, 100); err == nil {
			if again, err := wire.ReadEvents(encode(events), 100); err != nil || !reflect.DeepEqual(again, events) {
				t.Errorf("%+v came back as %+v, %v", events, again, err)
			}
			wantHeaders := 0
			for i := range events {
				wantHeaders += len(events[i].Headers)
			}
			if count, headers := wire.CountEvents(b); count != len(events) || headers != wantHeaders {
				t.Errorf("%+v was counted as %d events with %d headers", events, count, headers)
			}
		}
	})
}
