package cluster

import (
	"bytes"
	"encoding/binary"
	"testing"

	"waybill/internal/base/fuzztest"
)

// FuzzGreeting checks that reading a greeting takes none of the bytes after it, which are the door's.
func FuzzGreeting(f *testing.F) {
	const text = `{"purpose": "amqp", "namespace": "shop", "user": "ann", "client": "[::1]:5672"}`
	f.Add(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text+"AMQP"...))
	f.Add([]byte("\xff\xff{"))
	f.Fuzz(func(t *testing.T, input []byte) {
		fuzztest.InProportion(t, len(input), func() {
			in := bytes.NewReader(input)
			if _, err := readGreeting(in); err == nil && in.Len() != len(input)-2-int(binary.BigEndian.Uint16(input)) {
				t.Errorf("%d of %d bytes are left", in.Len(), len(input))
			}
		})
	})
}
