package tier

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"waybill/internal/event/pack"
	"waybill/internal/store"
)

// The tier's own rows. No key of the engine starts with a zero byte.
const (
	ownPrefix      = "\x00archive/"
	claimKey       = ownPrefix + "c"
	groupPrefix    = ownPrefix + "g" // group
	manifestPrefix = ownPrefix + "m" // group, object
	objectPrefix   = ownPrefix + "o" // group, object
)

// groupBytes is the length of the start of a key that all the rows of a group share. An object holds rows of one group.
const groupBytes = 9

func groupOf(key []byte) []byte { return key[:min(len(key), groupBytes)] }

func rowKey(prefix, group string, id uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(prefix+group), id)
}

func damaged(key []byte) error {
	return fmt.Errorf("%w: the archive's row %q is malformed", store.ErrCorrupt, key)
}

// keys are those with from <= key < to. The zero value has none.
type keys struct{ from, to string }

func only(key []byte) keys { return keys{string(key), string(key) + "\x00"} }

// under is for a prefix that does not consist of 0xff alone.
func under(prefix string) keys {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return keys{prefix, string(end)}
}

func (k keys) empty() bool          { return k.from >= k.to }
func (k keys) has(key []byte) bool  { return k.from <= string(key) && string(key) < k.to }
func (k keys) and(other keys) keys  { return keys{max(k.from, other.from), min(k.to, other.to)} }
func (k keys) meets(o keys) bool    { return !k.and(o).empty() }
func (k keys) pack(b []byte) []byte { return pack.String(pack.String(b, k.from), k.to) }

func unpackKeys(in *pack.Reader) keys { return keys{in.Text(), in.Text()} }

// widened also has whatever lies between the two.
func (k keys) widened(other keys) keys {
	if k.empty() {
		return other
	} else if other.empty() {
		return k
	}
	return keys{min(k.from, other.from), max(k.to, other.to)}
}

func (k keys) scan(maxRows int) store.Range {
	return store.Range{From: []byte(k.from), To: []byte(k.to), MaxRows: maxRows, MaxBytes: 1 << 20}
}

// each visits rows in order, until visit returns false or fails.
func each(ctx context.Context, s store.Store, span keys, visit func(store.Row) (bool, error)) error {
	for !span.empty() {
		found, err := s.Scan(ctx, span.scan(1024))
		if err != nil || len(found) == 0 {
			return err
		}
		for _, row := range found {
			if more, err := visit(row); !more || err != nil {
				return err
			}
		}
		span.from = only(found[len(found)-1].Key).to
	}
	return nil
}

// stub takes the place of a value, and says where in a piece of an object that is.
type stub struct {
	object                uint64
	piece, offset, length int
}

// stubMark starts a stub. Read as a varint it overflows, so it starts no row of the log.
const stubMark = "\xfe\xfe\xfe\xfe\xfe\xfe\xfe\xfe\xfe\xfe"

func (s stub) encode() []byte {
	row := pack.Uint(pack.Uint(append(make([]byte, 0, 32), stubMark...), s.object), s.piece)
	return pack.AppendChecksum(pack.Uint(pack.Uint(row, s.offset), s.length), 0)
}

// decodeStub takes a damaged stub for a value, which then fails its own checksum.
func decodeStub(value []byte) (_ stub, is bool) {
	if !bytes.HasPrefix(value, []byte(stubMark)) || len(value) < len(stubMark)+pack.ChecksumBytes {
		return stub{}, false
	}
	in := pack.NewReader(value[len(stubMark) : len(value)-pack.ChecksumBytes])
	s := stub{in.Uint(), int(in.Uint()), int(in.Uint()), int(in.Uint())}
	return s, min(s.piece, s.offset, s.length) >= 0 && bytes.Equal(s.encode(), value)
}

// state is where an object is in its life. The numbers are stored.
type state uint8

const (
	// uploading is stored before the put, so that whatever a crash leaves in the bucket is known.
	uploading state = iota
	// copied is verified. Its rows are still whole, and its manifest has their stubs.
	copied
	// moved has stubs that refer to it.
	moved
	// retired had such stubs, and is kept for the readers and restore points that may still have them.
	retired
	// orphaned has been deleted once. A put that timed out may yet arrive, so it is deleted again later.
	orphaned
)

// object is the row that describes one.
type object struct {
	group string
	id    uint64
	name  string
	state state
	// since is when its state or liveBytes last changed, and newest the time of its last row.
	since, newest int64
	span          keys
	// liveBytes leaves out the rows that have been deleted or replaced.
	bytes, liveBytes int64
	pieces           []pieceInfo
}

// maxPieceBytes is well above the largest row. A piece is larger than a MiB only if it is one row.
const maxPieceBytes = 256 << 20

// unpackSize reads a number that is within one object or piece.
func unpackSize(in *pack.Reader) int {
	n := in.Uint()
	if n > maxPieceBytes {
		in.Fail()
		return 0
	}
	return int(n)
}

// pieceInfo describes what one request reads: some whole values.
type pieceInfo struct {
	offset int64
	length int
	hash   uint64
}

func (p pieceInfo) matches(content []byte) bool { return xxhash.Sum64(content) == p.hash }

// needed reports whether a read may go to the object.
func (o *object) needed() bool { return o != nil && (o.state == moved || o.state == copied) }

func (o *object) key() []byte         { return rowKey(objectPrefix, o.group, o.id) }
func (o *object) manifestKey() []byte { return rowKey(manifestPrefix, o.group, o.id) }

func (o *object) in(dir string) bool { return dir != "" && strings.HasPrefix(o.name, dir) }

func (o *object) encode() []byte {
	row := o.span.pack(pack.Uint(pack.String(nil, o.name), o.state))
	row = pack.Uint(pack.Int(pack.Int(pack.Int(row, o.since), o.newest), o.liveBytes), len(o.pieces))
	for _, p := range o.pieces {
		row = pack.Uint(pack.Uint(row, p.length), p.hash)
	}
	return pack.AppendChecksum(row, 0)
}

func decodeObject(key, row []byte) (*object, error) {
	if len(key) != len(objectPrefix)+groupBytes+8 {
		return nil, damaged(key)
	}
	in := pack.NewCheckedReader(row)
	o := &object{group: string(groupOf(key[len(objectPrefix):])), id: binary.BigEndian.Uint64(key[len(key)-8:])}
	o.name, o.state, o.span = in.Text(), state(in.Uint()), unpackKeys(in)
	o.since, o.newest, o.liveBytes = in.Int(), in.Int(), in.Int()
	for range in.Count() {
		p := pieceInfo{o.bytes, unpackSize(in), in.Uint()}
		o.pieces, o.bytes = append(o.pieces, p), o.bytes+int64(p.length)
	}
	if in.Err() != nil {
		return nil, damaged(key)
	}
	return o, nil
}

func eachObject(ctx context.Context, s store.Store, span keys, visit func(*object) (bool, error)) error {
	return each(ctx, s, span, func(row store.Row) (bool, error) {
		o, err := decodeObject(row.Key, row.Value)
		if err != nil {
			return false, err
		}
		return visit(o)
	})
}

// getObject returns nil if there is no such row.
func getObject(ctx context.Context, s store.Store, key []byte) (*object, error) {
	values, err := s.Get(ctx, key)
	if err != nil || values[0] == nil {
		return nil, err
	}
	return decodeObject(key, values[0])
}

// placed is a row of an object.
type placed struct {
	key []byte
	stub
}

func encodeManifest(rows []placed) (row []byte) {
	for _, r := range rows {
		row = pack.Uint(pack.Uint(pack.Uint(pack.Bytes(row, r.key[groupBytes:]), r.piece), r.offset), r.length)
	}
	return pack.AppendChecksum(row, 0)
}

func (o *object) decodeManifest(row []byte) (rows []placed, intact bool) {
	in := pack.NewCheckedReader(row)
	for in.More() {
		rows = append(rows, placed{append([]byte(o.group), in.Bytes()...), stub{o.id, unpackSize(in), unpackSize(in), unpackSize(in)}})
	}
	return rows, in.Err() == nil
}

// group is the rows of one kind and partition, from when the first of them goes to the archive.
// The store's lock on commits guards it.
type group struct {
	prefix string
	// No object holds a key from top on.
	top    string
	lastID uint64
	// taken is about how much of Plan.Written lies below top.
	taken int64
	// changed has the keys below top that were deleted or replaced since their objects were last surveyed.
	// left has those that may be whole and in no object. Each is being worked off in its second part.
	changed, left [2]keys

	// The rest is not stored. leftBytes is about how much was added to left, and leftSince when that began.
	leftBytes, leftSince int64
	// leftOldest and copyNewest spare a look at what is not due: the first row of left, and the first copied object.
	leftOldest, copyNewest int64
	// stubBytes is the length of the last value that a scan gave, if that was in the archive, and otherwise zero.
	stubBytes atomic.Int64
}

func (g *group) key() []byte { return []byte(groupPrefix + g.prefix) }

func (g *group) encode() []byte {
	row := pack.Int(pack.Uint(pack.String(nil, g.top), g.lastID), g.taken)
	return pack.AppendChecksum(whole(g.left).pack(whole(g.changed).pack(row)), 0)
}

func whole(parts [2]keys) keys { return parts[0].widened(parts[1]) }

func loadGroups(ctx context.Context, s store.Store) (map[string]*group, error) {
	groups := map[string]*group{}
	return groups, each(ctx, s, under(groupPrefix), func(row store.Row) (bool, error) {
		in := pack.NewCheckedReader(row.Value)
		g := &group{prefix: string(row.Key[len(groupPrefix):]), top: in.Text(), lastID: in.Uint(), taken: in.Int()}
		if g.changed[0], g.left[0] = unpackKeys(in), unpackKeys(in); in.Err() != nil || len(g.prefix) != groupBytes {
			return false, damaged(row.Key)
		}
		groups[g.prefix] = g
		return true, nil
	})
}
