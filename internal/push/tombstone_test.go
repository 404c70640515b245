package push

import (
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func TestOnlyATombstoneIsMarkedAsOne(t *testing.T) {
	r, h := newRig(t), newHook(t, nil)
	r.subscribe("s", catalog.Push{URL: h.URL})
	r.publish(event.Event{Key: []byte("k")}, event.Event{Key: []byte("k"), Body: []byte{}})
	calls := h.await(t, 2)
	for i, want := range []string{"true", ""} {
		if got := calls[i].Header.Get("Waybill-Tombstone"); got != want {
			t.Errorf("request %d is marked %q, want %q", i, got, want)
		}
	}
}
