package rabbit

import (
	"bytes"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
)

// FuzzDefinitions imports any file. Whatever that made must be exported as definitions that import whole, and change nothing more.
func FuzzDefinitions(f *testing.F) {
	f.Add([]byte(exported))
	f.Add([]byte("\uFEFF" + `{"queues": [{"name": "q", "durable": true, "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 3, "x-message-ttl": 1e3}}]}`))
	f.Add([]byte(`{"exchanges": [{"name": "x", "type": "x-consistent-hash", "durable": true}], "bindings": [{"source": "x", "destination": "x", "destination_type": "exchange", "routing_key": "2"}]}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		load, err := ReadImport(file)
		if err != nil {
			return
		}
		s := siteOn(t, must(new(brokertest.MemoryStore).Registry(t).Namespace(t.Context(), broker.DefaultNamespace)))
		if _, err := load(t.Context(), s.Operator, s.User); err != nil {
			t.Fatal(err)
		}
		first := s.export()
		if s.load(first); !bytes.Equal(s.export(), first) {
			t.Errorf("%s came back as %s", first, s.export())
		}
	})
}
