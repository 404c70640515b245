// Package continuous keeps restore points of a data directory in the archive, and restores them.
//
// A store's commits are shipped in segments. An unbroken run of segments is a chain, and a restore point is a
// snapshot with the commits of its chain up to some moment. A store's backups are all in one directory:
//
//	alive                        a heartbeat, rewritten every few seconds
//	commits/CHAIN/NUMBER-TIME    a segment, whose last commit was at TIME
//	parts/ID/NUMBER              some rows of a snapshot, written as commits
//	snapshots/TIME-ID            a snapshot's manifest, stored once all that it needs is
//
// A store changes no other's directory of its own accord. Beside its backups, erased/ID marks each origin whose
// restore points hold something that the store has erased.
//
// A snapshot is read a page at a time while commits go on, so it is of no single moment and holds nothing back
// in the store. A commit only sets and deletes, whatever was there before. So applying every commit from the
// snapshot's beginning to its end, or further, gives exactly the store of that later moment.
package continuous

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive"
)

const (
	backupDir     = "backup/"
	heartbeatName = "alive"
	commitsDir    = "commits/"
	partsDir      = "parts/"
	snapshotsDir  = "snapshots/"

	maxDocumentBytes = 16 << 20
)

// manifest describes a snapshot. Its first restore point is at Ready, and needs the segments from First to before End.
type manifest struct {
	Format    int       `json:"format"`
	ID        string    `json:"id"`
	PartBytes []int64   `json:"part_bytes"`
	Chain     string    `json:"chain"`
	First     int64     `json:"first"`
	End       int64     `json:"end"`
	Began     time.Time `json:"began"`
	Ready     time.Time `json:"ready"`
	Holes     []Hole    `json:"holes,omitempty"`
}

func (m manifest) name(dir string) string {
	return fmt.Sprintf("%s%s%013d-%s", dir, snapshotsDir, m.Ready.UnixMilli(), m.ID)
}

func partName(dir, id string, number int) string {
	return fmt.Sprintf("%s%s%s/%08d", dir, partsDir, id, number)
}

func chainDir(dir, chain string) string { return dir + commitsDir + chain + "/" }

func segmentName(chainDir string, number int64, last time.Time) string {
	return fmt.Sprintf("%s%012d-%013d", chainDir, number, last.UnixMilli())
}

// parseSegmentName takes what follows the chain's directory.
func parseSegmentName(name string) (number int64, last time.Time, _ error) {
	numberText, timeText, _ := strings.Cut(name, "-")
	number, numberErr := strconv.ParseInt(numberText, 10, 64)
	millis, timeErr := strconv.ParseInt(timeText, 10, 64)
	if numberErr != nil || timeErr != nil {
		return 0, last, fmt.Errorf("the archive lists %q, which is not the name of a segment", name)
	}
	return number, time.UnixMilli(millis), nil
}

// listedSnapshot is what a list tells of one.
type listedSnapshot struct {
	dir, name string
	ready     time.Time
}

// listSnapshots gives the oldest first.
func listSnapshots(ctx context.Context, bucket *archive.Bucket, dir string) (found []listedSnapshot, _ error) {
	err := bucket.List(ctx, dir+snapshotsDir, func(o archive.Object) error {
		text, _, _ := strings.Cut(strings.TrimPrefix(o.Name, dir+snapshotsDir), "-")
		millis, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return fmt.Errorf("the archive lists %q, which is not the name of a snapshot", o.Name)
		}
		found = append(found, listedSnapshot{dir, o.Name, time.UnixMilli(millis)})
		return nil
	})
	return found, err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Every object ends in a checksum that also covers its name, so that none can pass for another.
func checksum(name string, body []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(name), castagnoli), castagnoli, body)
}

func withChecksum(name string, body []byte) []byte {
	return binary.BigEndian.AppendUint32(body, checksum(name, body))
}

func isIntact(name string, content []byte) bool {
	end := len(content) - crc32.Size
	return end >= 0 && binary.BigEndian.Uint32(content[end:]) == checksum(name, content[:end])
}

// getChecked returns an object without its checksum.
func getChecked(ctx context.Context, bucket *archive.Bucket, name string, maxBytes int64) ([]byte, error) {
	content, err := bucket.Get(ctx, name, maxBytes, func(content []byte) bool { return isIntact(name, content) })
	if err != nil {
		return nil, err
	}
	return content[:len(content)-crc32.Size], nil
}

func putDocument(ctx context.Context, bucket *archive.Bucket, name string, document any) error {
	body, err := json.Marshal(document)
	if err != nil {
		return err
	}
	return bucket.Put(ctx, name, withChecksum(name, body))
}

func getDocument[T any](ctx context.Context, bucket *archive.Bucket, name string) (document T, _ error) {
	body, err := getChecked(ctx, bucket, name, maxDocumentBytes)
	if err == nil {
		err = json.Unmarshal(body, &document)
	}
	return document, err
}

// appendCommit writes the time, the namespace, the range deletes and the writes. A field is its length plus
// one and its bytes, or a zero for a range's open end and for the value of a delete.
func appendCommit(out []byte, at time.Time, namespace string, batch *store.Batch) []byte {
	out = binary.AppendUvarint(out, uint64(at.UnixMilli()))
	out = appendField(out, []byte(namespace), true)
	out = binary.AppendUvarint(out, uint64(len(batch.RangeDeletes)))
	for _, r := range batch.RangeDeletes {
		out = appendField(appendField(out, r.From, true), r.To, r.To != nil)
	}
	out = binary.AppendUvarint(out, uint64(len(batch.Writes)))
	for i := range batch.Writes {
		w := &batch.Writes[i]
		out = appendField(appendField(out, w.Key, true), w.Value, !w.Delete)
	}
	return out
}

func appendField(out, field []byte, present bool) []byte {
	if !present {
		return append(out, 0)
	}
	return append(binary.AppendUvarint(out, uint64(len(field))+1), field...)
}

// commitBytes is at least what appendCommit adds.
func commitBytes(namespace string, batch *store.Batch) int {
	size := 4*binary.MaxVarintLen64 + len(namespace) + 2*binary.MaxVarintLen32*(len(batch.RangeDeletes)+len(batch.Writes))
	for _, r := range batch.RangeDeletes {
		size += len(r.From) + len(r.To)
	}
	for i := range batch.Writes {
		size += len(batch.Writes[i].Key) + len(batch.Writes[i].Value)
	}
	return size
}

var errMalformed = errors.New("its commits cannot be decoded")

// eachCommit gives batches that point into body.
func eachCommit(body []byte, visit func(at time.Time, namespace string, batch *store.Batch) error) error {
	for d := (decoder{rest: body}); len(d.rest) > 0; {
		var batch store.Batch
		at, namespace := time.UnixMilli(int64(d.number())), string(d.field())
		for n := d.number(); n > 0 && !d.failed; n-- {
			batch.DeleteRange(d.key(), d.field())
		}
		for n := d.number(); n > 0 && !d.failed; n-- {
			key, value := d.key(), d.field()
			batch.Writes = append(batch.Writes, store.Write{Key: key, Value: value, Delete: value == nil})
		}
		if d.failed {
			return errMalformed
		}
		if err := visit(at, namespace, &batch); err != nil {
			return err
		}
	}
	return nil
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.failed = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// key reads a field that cannot be absent.
func (d *decoder) key() []byte {
	key := d.field()
	d.failed = d.failed || key == nil
	return key
}

func (d *decoder) field() (field []byte) {
	if n := d.number(); n > uint64(len(d.rest))+1 {
		d.failed = true
	} else if n > 0 {
		field, d.rest = d.rest[:n-1:n-1], d.rest[n-1:]
	}
	return field
}
