package loadgen

import (
	"encoding/binary"
	"net/http/httptest"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/door/httpapi"
)

func TestRunCountsEveryDeliveryAndCleansUp(t *testing.T) {
	server := httptest.NewServer(httpapi.New(httpapi.Config{Directory: brokertest.NewRegistry(t, broker.Options{})}))
	defer server.Close()
	c, _ := client.New(server.URL, client.Options{})
	result, err := Run(t.Context(), c, Options{Count: 3000, Size: 100, Keys: 200, Subscriptions: 2})
	if err != nil || result.Deliveries != 6000 || result.P50 <= 0 || result.P99 < result.P50 {
		t.Fatalf("%+v, %v", result, err)
	}
	topics, _ := c.Topics(t.Context())
	subscriptions, err := c.Subscriptions(t.Context())
	if err != nil || len(topics)+len(subscriptions) > 0 {
		t.Errorf("left %v and %v, %v", topics, subscriptions, err)
	}
}

func TestTallyNoticesFaults(t *testing.T) {
	body := func(i uint64, last byte) []byte {
		return append(binary.LittleEndian.AppendUint64(nil, i), 0, 0, 0, 0, 0, 0, 0, 0, last)
	}
	tally := newTally("s", Options{Count: 4, Keys: 2}, body(0, 7))
	for _, step := range []struct {
		what  string
		body  []byte
		fault bool
	}{
		{"a key's first", body(1, 7), false},
		{"a repeat", body(1, 7), false},
		{"a key's second before its first", body(2, 7), true},
		{"a changed byte", body(0, 8), true},
		{"an unknown event", body(4, 7), true},
		{"a short body", nil, true},
	} {
		if err := tally.count(step.body, time.Now()); (err != nil) != step.fault {
			t.Errorf("%s: %v", step.what, err)
		}
	}
	if tally.missing() != 3 || tally.duplicates != 1 {
		t.Errorf("%d missing and %d duplicates, want 3 and 1", tally.missing(), tally.duplicates)
	}
}
