package rabbitmq

import (
	"bytes"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/protocol/amqp/wire"
)

// FuzzScreen checks that one pass takes out all that has to go from a message's properties, and otherwise changes nothing.
func FuzzScreen(f *testing.F) {
	var deep wire.Table
	for range maxNesting + 2 {
		deep = wire.Table{}.With("a", wire.Nested(deep))
	}
	for _, table := range []wire.Table{deep, wire.Table{}.With("a", wire.Array(wire.Int(1))), wire.Table("\x01a?")} {
		f.Add((&wire.Properties{wire.ContentType: []byte("a/b"), wire.Headers: table}).Append(make([]byte, propertiesAt)))
	}
	f.Fuzz(func(t *testing.T, header []byte) {
		fuzztest.InProportion(t, len(header), func() {
			var s screen
			screened := s.readable(header)
			if _, removed := s.take(0); removed == bytes.Equal(screened, header) {
				t.Fatalf("%q became %q, and that its headers were removed is %v", header, screened, removed)
			}
			if again := s.readable(screened); !bytes.Equal(again, screened) {
				t.Errorf("%q still had headers that cannot be read", screened)
			}
		})
	})
}
