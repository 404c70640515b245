package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/store"
)

// FuzzFile reads its input as a file's stream, and as the records in a sound stream that ends with their digest.
func FuzzFile(f *testing.F) {
	var records bytes.Buffer
	for _, r := range []record{{kindBegin, []byte("2"), []byte("2026-01-02T03:04:05Z")}, {kindNamespace, []byte("default"), nil}, {kindRow, []byte("k"), []byte("v")}} {
		_ = r.writeTo(&records)
	}
	f.Add(records.Bytes())
	f.Add(binary.AppendUvarint([]byte{kindBegin}, maxFieldBytes))
	f.Add([]byte("B\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte("\xff\x06\x00\x00S2sTwO\x01\x05\x00\x00\x00\x00\x00\x00B"))
	var file bytes.Buffer
	e, _ := newEncoder(&file)
	f.Fuzz(func(t *testing.T, input []byte) {
		file.Truncate(len(magic))
		e.stream.Reset(&file)
		_, err := e.stream.Write(input)
		digest := sha256.Sum256(input)
		must(t, errors.Join(err, record{kind: kindEnd, first: digest[:]}.writeTo(e.stream), e.stream.Close()))
		for _, content := range [][]byte{append([]byte(magic), input...), file.Bytes()} {
			fuzztest.InProportion(t, len(content), func() { _, err = Verify(bytes.NewReader(content)) })
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, store.ErrNewerFormat) && !strings.Contains(err.Error(), "was not completed") {
				t.Fatalf("the error does not say what is wrong with the file: %v", err)
			}
		}
	})
}
