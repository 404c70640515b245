package log

import (
	"context"
	"crypto/sha256"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/event"
	"waybill/internal/event/pack"
)

// DedupScope keeps a publication's key apart from an event's that is spelled the same.
type DedupScope byte

// The scopes.
const (
	OneEvent DedupScope = iota
	WholePublication
	WholeStep
)

const digestBytes = 16

// MaxBatchEvents bounds the events that one dedup key stands for.
const MaxBatchEvents = 1 << 18

type dedupID struct {
	topic  uint32
	digest [digestBytes]byte
}

func newDedupID(topic uint32, scope DedupScope, dedupKey string) dedupID {
	sum := sha256.Sum256(append([]byte{byte(scope)}, dedupKey...))
	return dedupID{topic, [digestBytes]byte(sum[:])}
}

func (id dedupID) key() rows.Key { return append(rows.Dedup.Of(id.topic), id.digest[:]...) }

// dedupEntry is what a dedup key answers with.
type dedupEntry struct {
	storedAt int64
	events   []event.ID
}

// encode writes runs of consecutive events, so that a whole batch usually takes one id.
func (d dedupEntry) encode() []byte {
	row := pack.Int(nil, d.storedAt)
	for rest := d.events; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n] == following(rest[n-1]) {
			n++
		}
		row, rest = pack.Uint(rest[0].Pack(row), n), rest[n:]
	}
	return row
}

func following(id event.ID) event.ID {
	id.Seq++
	id.Offset++
	return id
}

func decodeDedupEntry(row []byte) (dedupEntry, error) {
	r := pack.NewReader(row)
	d := dedupEntry{storedAt: r.Int(), events: []event.ID{}}
	for r.More() {
		id, n := event.UnpackID(r), r.Uint()
		if n > uint64(MaxBatchEvents-len(d.events)) {
			r.Fail()
			break
		}
		d.events = slices.Grow(d.events, int(n))
		for range n {
			d.events, id = append(d.events, id), following(id)
		}
	}
	if r.Err() != nil {
		return d, errs.Damaged("a dedup row is malformed")
	}
	return d, nil
}

// DedupSession holds some dedup keys, and knows what the store says of them. A key stays held
// until the commit that may write it is durable. So its row can be read without the namespace's
// lock, and a concurrent repeat waits and then finds it.
type DedupSession struct {
	log     *Log
	held    []dedupID
	entries map[dedupID]dedupEntry
	// written lists, by topic, the digests that the session stored.
	written map[*Topic][]byte
}

// DedupKey is a key as a publisher gave it, for one topic.
type DedupKey struct {
	Topic uint32
	Scope DedupScope
	Key   string
}

// HoldDedupKeys waits for the keys, and looks them up. The session must be closed.
func (l *Log) HoldDedupKeys(ctx context.Context, keys []DedupKey) (*DedupSession, error) {
	ids := make([]dedupID, len(keys))
	for i, k := range keys {
		ids[i] = newDedupID(k.Topic, k.Scope, k.Key)
	}
	return l.holdDedup(ctx, ids)
}

func (l *Log) holdDedup(ctx context.Context, ids []dedupID) (*DedupSession, error) {
	if err := l.lockDedup(ctx, ids); err != nil {
		return nil, err
	}
	entries, err := l.readDedup(ctx, ids)
	if err != nil {
		l.commits.Lock()
		defer l.commits.Unlock()
		l.unlockDedup(ids)
		return nil, err
	}
	return &DedupSession{log: l, held: ids, entries: entries, written: map[*Topic][]byte{}}, nil
}

func (l *Log) readDedup(ctx context.Context, ids []dedupID) (map[dedupID]dedupEntry, error) {
	keys := make([][]byte, len(ids))
	for i, id := range ids {
		keys[i] = id.key()
	}
	values, err := l.commits.Store.Get(ctx, keys...)
	entries := map[dedupID]dedupEntry{}
	for i := 0; i < len(values) && err == nil; i++ {
		if values[i] != nil {
			entries[ids[i]], err = decodeDedupEntry(values[i])
		}
	}
	return entries, err
}

// lockDedup takes all the keys or none, so two publishers cannot wait for each other.
func (l *Log) lockDedup(ctx context.Context, ids []dedupID) error {
	for {
		var busy chan struct{}
		err := l.commits.Locked(func() error {
			for _, id := range ids {
				if busy = l.dedupLocks[id]; busy != nil {
					return nil
				}
			}
			released := make(chan struct{})
			for _, id := range ids {
				l.dedupLocks[id] = released
			}
			return nil
		})
		if err != nil || busy == nil {
			return err
		}
		select {
		case <-busy:
		case <-l.commits.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *Log) unlockDedup(ids []dedupID) {
	if len(ids) > 0 {
		close(l.dedupLocks[ids[0]])
	}
	for _, id := range ids {
		delete(l.dedupLocks, id)
		delete(l.unrevealedKeys, id)
	}
}

// Find returns what the key was first used for, or nil if that was not within the window.
func (d *DedupSession) Find(t *Topic, scope DedupScope, dedupKey string) []event.ID {
	return d.entries[newDedupID(t.ID, scope, dedupKey)].within(t, d.log.commits.Now)
}

func (d dedupEntry) within(t *Topic, now int64) []event.ID {
	if now >= d.storedAt+t.Retention.DedupWindow.Milliseconds() {
		return nil
	}
	return d.events
}

// Remember stores what a key was used for.
func (d *DedupSession) Remember(t *Topic, scope DedupScope, dedupKey string, events []event.ID) {
	if t.Retention.DedupWindow == 0 {
		return
	}
	id, entry := newDedupID(t.ID, scope, dedupKey), dedupEntry{d.log.commits.Now, events}
	if replaced, exists := d.entries[id]; exists {
		d.log.noteDisturbed(t, replaced)
	}
	d.entries[id] = entry
	d.written[t] = append(d.written[t], id.digest[:]...)
	d.log.commits.Set(id.key(), entry.encode())
	if scope == WholePublication {
		d.log.notePublication(id)
	}
}

// Close hands the keys to the open commit, and queues what was written for deletion.
func (d *DedupSession) Close() {
	l, held := d.log, d.held
	for t, digests := range d.written {
		l.queueDigests(t, digests, l.commits.Now)
	}
	l.commits.Open().OnDurable(func() { l.unlockDedup(held) })
}
