package tier

import (
	"context"
	"slices"
	"testing"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event/pack"
	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
)

// oneRow is a store that has nothing else, and can only be scanned.
type oneRow struct {
	store.Store
	row store.Row
}

func (s oneRow) Scan(_ context.Context, r store.Range) ([]store.Row, error) {
	if (keys{string(r.From), string(r.To)}).has(s.row.Key) {
		return []store.Row{s.row}, nil
	}
	return nil, nil
}

// FuzzRows reads its input as a stub and as each of the tier's own rows, under a right checksum.
func FuzzRows(f *testing.F) {
	const prefix = "c12345678"
	described := &object{group: prefix, id: 1, name: "dir/name", state: moved, span: under(prefix), pieces: []pieceInfo{{0, 100, 7}, {100, 5, 8}}}
	for _, row := range [][]byte{
		stub{1, 2, 3, 4}.encode(), described.encode(), encodeManifest([]placed{{[]byte(prefix + "k"), stub{1, 0, 0, 9}}}),
		(&object{pieces: []pieceInfo{{length: -1}}}).encode(), (&object{pieces: []pieceInfo{{length: 1 << 40}}}).encode(),
		encodeManifest([]placed{{[]byte(prefix), stub{length: -1}}}),
		(&group{top: prefix, changed: [2]keys{under(prefix)}}).encode(), claim.Claim{Dir: "dir/", Tokens: []string{"a", "b"}}.Encode(),
	} {
		f.Add(row[:len(row)-pack.ChecksumBytes])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		row := pack.AppendChecksum(slices.Clip(content), 0)
		if s, is := decodeStub(row); is && !slices.Equal(s.encode(), row) {
			t.Errorf("%x was taken for the stub %+v", row, s)
		}
		if o, ok := fuzztest.RoundTrip(t, row, func(row []byte) (*object, error) { return decodeObject(described.key(), row) }, (*object).encode); ok {
			// A reader allocates a piece before it fetches it.
			if slices.ContainsFunc(o.pieces, func(p pieceInfo) bool { return p.length < 0 || p.length > maxPieceBytes }) {
				t.Errorf("an object has the pieces %v", o.pieces)
			}
		}
		rows, ok := fuzztest.RoundTrip(t, row, func(row []byte) ([]placed, error) {
			if rows, intact := described.decodeManifest(row); intact {
				return rows, nil
			}
			return nil, pack.ErrDamaged
		}, encodeManifest)
		if ok && slices.ContainsFunc(rows, func(p placed) bool { _, is := decodeStub(p.encode()); return !is }) {
			t.Errorf("a manifest would replace rows with what are no stubs: %v", rows)
		}
		fuzztest.RoundTrip(t, row, func(row []byte) (claim.Claim, error) { return claim.Decode(row), nil }, claim.Claim.Encode)
		fuzztest.InProportion(t, len(row), func() {
			_, _ = loadGroups(t.Context(), oneRow{row: store.Row{Key: []byte(groupPrefix + prefix), Value: row}})
		})
	})
}
