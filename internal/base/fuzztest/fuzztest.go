// Package fuzztest holds the properties that the fuzz targets share.
package fuzztest

import (
	"reflect"
	"runtime/metrics"
	"testing"
)

const (
	// A parser may allocate fixedBytes whatever it is given, and ratio bytes more for each byte of input.
	// The first is generous because the runtime counts small objects late, and for the whole process.
	fixedBytes = 16 << 20
	ratio      = 1 << 10
)

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// InProportion fails the test if parse allocates out of proportion to its input.
func InProportion(t *testing.T, inputBytes int, parse func()) {
	t.Helper()
	before := allocated()
	parse()
	if used := allocated() - before; used > fixedBytes+ratio*uint64(inputBytes) {
		t.Fatalf("%d bytes of input made it allocate %d", inputBytes, used)
	}
}

// RoundTrip decodes input in proportion. If that gives a value, the value must come back from its own encoding.
func RoundTrip[In ~string | ~[]byte, T any](t *testing.T, input In, decode func(In) (T, error), encode func(T) In) (value T, decoded bool) {
	t.Helper()
	var err error
	if InProportion(t, len(input), func() { value, err = decode(input) }); err != nil {
		return value, false
	}
	if again, err := decode(encode(value)); err != nil || !reflect.DeepEqual(again, value) {
		t.Fatalf("%+v came back as %+v, %v", value, again, err)
	}
	return value, true
}
