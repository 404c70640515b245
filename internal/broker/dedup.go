package broker

import (
	"context"
	"crypto/sha256"
	"slices"

	"waybill/internal/event"
	"waybill/internal/pack"
)

// dedupScope keeps a publication's key apart from an event's that is spelled the same.
type dedupScope byte

const (
	oneEvent dedupScope = iota
	wholePublication
)

const digestBytes = 16

type dedupID struct {
	topic  uint32
	digest [digestBytes]byte
}

func newDedupID(t *topicState, scope dedupScope, dedupKey string) dedupID {
	sum := sha256.Sum256(append([]byte{byte(scope)}, dedupKey...))
	return dedupID{t.id, [digestBytes]byte(sum[:])}
}

func (id dedupID) key() key { return append(ownedBy(dedupRow, id.topic), id.digest[:]...) }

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
		for range min(n, MaxPublishEvents) {
			d.events, id = append(d.events, id), following(id)
		}
	}
	if r.Err() != nil {
		return d, damaged("a dedup row is malformed")
	}
	return d, nil
}

// dedupSession holds some dedup keys, and knows what the store says of them. A key stays held
// until the commit that may write it is durable. So its row can be read without the namespace's
// lock, and a concurrent repeat waits and then finds it.
type dedupSession struct {
	held    []dedupID
	entries map[dedupID]dedupEntry
	// written lists, by topic, the digests that the session stored.
	written map[*topicState][]byte
}

func (e *engine) openDedup(ctx context.Context, pubs []Publication) (*dedupSession, error) {
	topics := make([]*topicState, len(pubs))
	err := e.locked(func() (err error) {
		for i := 0; i < len(pubs) && err == nil; i++ {
			topics[i], err = e.destination(&pubs[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var ids []dedupID
	for i, pub := range pubs {
		if pub.DedupKey != "" {
			ids = append(ids, newDedupID(topics[i], wholePublication, pub.DedupKey))
		}
		for j := range pub.Events {
			if dedupKey := pub.Events[j].DedupKey; dedupKey != "" {
				ids = append(ids, newDedupID(topics[i], oneEvent, dedupKey))
			}
		}
	}
	return e.holdDedup(ctx, ids)
}

func (e *engine) holdDedup(ctx context.Context, ids []dedupID) (*dedupSession, error) {
	if err := e.lockDedup(ctx, ids); err != nil {
		return nil, err
	}
	entries, err := e.readDedup(ctx, ids)
	if err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.unlockDedup(ids)
		return nil, err
	}
	return &dedupSession{held: ids, entries: entries, written: map[*topicState][]byte{}}, nil
}

func (s rows) readDedup(ctx context.Context, ids []dedupID) (map[dedupID]dedupEntry, error) {
	keys := make([][]byte, len(ids))
	for i, id := range ids {
		keys[i] = id.key()
	}
	values, err := s.get(ctx, keys...)
	entries := map[dedupID]dedupEntry{}
	for i := 0; i < len(values) && err == nil; i++ {
		if values[i] != nil {
			entries[ids[i]], err = decodeDedupEntry(values[i])
		}
	}
	return entries, err
}

// lockDedup takes all the keys or none, so two publishers cannot wait for each other.
func (e *engine) lockDedup(ctx context.Context, ids []dedupID) error {
	for {
		var busy chan struct{}
		err := e.locked(func() error {
			for _, id := range ids {
				if busy = e.dedupLocks[id]; busy != nil {
					return nil
				}
			}
			released := make(chan struct{})
			for _, id := range ids {
				e.dedupLocks[id] = released
			}
			return nil
		})
		if err != nil || busy == nil {
			return err
		}
		select {
		case <-busy:
		case <-e.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// unlockDedup takes the keys of whole sessions, one session after another.
func (e *engine) unlockDedup(ids []dedupID) {
	var closed chan struct{}
	for _, id := range ids {
		if released := e.dedupLocks[id]; released != nil && released != closed {
			close(released)
			closed = released
		}
		delete(e.dedupLocks, id)
	}
}

// find returns what the key was first used for, or nil if that was not within the window.
func (d *dedupSession) find(t *topicState, now int64, scope dedupScope, dedupKey string) []event.ID {
	return d.entries[newDedupID(t, scope, dedupKey)].within(t, now)
}

func (d dedupEntry) within(t *topicState, now int64) []event.ID {
	if now >= d.storedAt+t.Retention.DedupWindow.Milliseconds() {
		return nil
	}
	return d.events
}

func (d *dedupSession) remember(e *engine, t *topicState, scope dedupScope, dedupKey string, placements []Placement) {
	if t.Retention.DedupWindow == 0 {
		return
	}
	entry := dedupEntry{storedAt: e.now, events: make([]event.ID, len(placements))}
	for i := range placements {
		entry.events[i] = placements[i].ID
	}
	id := newDedupID(t, scope, dedupKey)
	d.entries[id] = entry
	d.written[t] = append(d.written[t], id.digest[:]...)
	e.set(id.key(), entry.encode())
}

// close hands the keys to the open commit, and puts what was written on the agenda for deletion.
func (d *dedupSession) close(e *engine) {
	for t, digests := range d.written {
		e.schedule(e.now+t.Retention.DedupWindow.Milliseconds(), dedupRow, t.id, e.random.Uint64(), digests)
	}
	e.open.dedupIDs = append(e.open.dedupIDs, d.held...)
}

// reviewDedup deletes those of an agenda item's dedup rows whose window has passed.
func (e *engine) reviewDedup(ctx context.Context, item agendaItem) error {
	var ids []dedupID
	for digest := range slices.Chunk(item.detail, digestBytes) {
		if len(digest) != digestBytes {
			return damaged("an agenda row is malformed")
		}
		ids = append(ids, dedupID{item.owner, [digestBytes]byte(digest)})
	}
	session, err := e.holdDedup(ctx, ids)
	if err != nil {
		return err
	}
	_, err = e.begin(func() error {
		defer session.close(e)
		t := e.topicsByID[item.owner]
		for id, entry := range session.entries {
			if t == nil || entry.within(t, e.now) == nil {
				e.set(id.key(), nil)
			} else {
				// The window has grown, or the key has been used again.
				session.written[t] = append(session.written[t], id.digest[:]...)
			}
		}
		e.set(item.key, nil)
		return nil
	})
	return err
}
