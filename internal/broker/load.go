package broker

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"waybill/internal/pack"
	"waybill/internal/store"
	"waybill/internal/topic"
)

// meta is the namespace's counters, stored with each commit.
type meta struct {
	nextSeq uint64
	// nextID is shared by topics and subscriptions: a hidden topic has its subscription's id.
	nextID         uint32
	nextProducerID int64
	// epoch numbers this load.
	epoch int32
}

func (e *engine) saveMeta() {
	row := pack.Int(pack.Uint(pack.Uint(nil, e.nextSeq), e.nextID), e.nextProducerID)
	e.set(rowsOf(metaRow), pack.Int(pack.Int(row, e.now), e.epoch))
}

// load builds a new engine from the store, and makes it the current one.
func (n *Namespace) load(ctx context.Context, open store.Opener) error {
	s, err := open(ctx)
	if err != nil {
		return storeError(err)
	}
	// Nobody else knows the engine yet, so it needs no lock.
	e := newEngine(n, s)
	if err := e.restore(ctx); err != nil {
		_ = s.Close()
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.engine != nil {
		n.stats.Reloads++
	}
	n.engine = e
	// Readers of a topic learn the epoch, so it is stored at once: the clock may be set back before the next load.
	if e.epoch = topic.NextEpoch(e.epoch, e.now); len(e.topics) > 0 {
		e.saveMeta()
	}
	e.dropTransients()
	n.announceChange()
	return nil
}

var errOrphan = errors.New("it belongs to nothing")

// restore reads all that is unsettled, short of the records themselves, and no history.
func (e *engine) restore(ctx context.Context) error {
	var leased []key
	for _, step := range []struct {
		kind      byte
		keyLength int
		what      string
		restore   func(k key, value []byte) error
	}{
		{metaRow, 1, "counters", e.restoreMeta},
		{topicRow, 5, "topic", e.restoreTopic},
		{subscriptionRow, 5, "subscription", e.restoreSubscription},
		{partitionRow, 9, "partition", e.inPartition(func(p *partition, _ key, value []byte) error {
			err := p.Decode(value)
			p.durableEnd = p.End
			return err
		})},
		{epochsRow, 9, "epochs", e.inPartition(func(p *partition, _ key, value []byte) error { return p.RestoreEpochs(value) })},
		{pinRow, 17, "pin", e.inPartition(func(p *partition, k key, value []byte) error {
			return p.RestorePin(int64(k.last64()), value)
		})},
		{producerRow, 17, "producer", e.inPartition(func(p *partition, k key, value []byte) error {
			return p.RestoreProducer(int64(k.last64()), value)
		})},
		{headerRow, 5, "counters of a subscription", e.inSubscription(func(s *subscription, _ key, value []byte) error {
			return s.ledger.RestoreHeader(value)
		})},
		{cursorRow, 5, "replay cursor", e.inSubscription(func(s *subscription, _ key, value []byte) error {
			return e.restoreCursor(s, value)
		})},
		{activeRow, 13, "page marker", e.inSubscription(func(s *subscription, k key, value []byte) error {
			oldestSince, isLeased, err := decodeActiveMarker(value)
			s.ledger.Shelve(k.last64(), oldestSince)
			if isLeased {
				leased = append(leased, k)
			}
			return err
		})},
	} {
		err := e.eachUnder(ctx, rowsOf(step.kind), func(k key, value []byte) error {
			err := pack.ErrDamaged
			if len(k) == step.keyLength {
				err = step.restore(k, value)
			}
			if err != nil {
				return damaged("%s in row %x: %v", step.what, []byte(k), err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		e.readClock()
	}
	// A lease holds its key and must be answerable wherever its page lies.
	for _, k := range leased {
		s := e.subscriptionsByID[k.owner()]
		pages, err := e.readPages(ctx, s, []uint64{k.last64()})
		if err != nil {
			return err
		}
		s.ledger.Admit(e.now, pages)
	}
	for _, t := range e.topics {
		e.bind(target{topic: t}, nil, t.Bindings)
		t.applyRetention()
	}
	for _, s := range e.subscriptionsByID {
		e.bind(target{subscription: s}, nil, s.Bindings)
		s.inbox.applyRetention()
		s.usedAt = e.now
		e.touch(s)
	}
	return nil
}

func (e *engine) readClock() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ns.clock.notBefore(e.now)
	e.now = e.ns.clock.now()
}

func (e *engine) restoreMeta(_ key, value []byte) error {
	r := pack.NewReader(value)
	e.meta = meta{nextSeq: r.Uint(), nextID: uint32(r.Uint()), nextProducerID: r.Int()}
	e.now = r.Int()
	if r.More() { // Format 1 ends before it.
		e.epoch = int32(r.Int())
	}
	return r.Err()
}

func (e *engine) restoreTopic(k key, value []byte) error {
	var stored storedTopic
	if err := json.Unmarshal(value, &stored); err != nil {
		return err
	}
	e.addTopic(k.owner(), stored)
	return nil
}

func (e *engine) restoreSubscription(_ key, value []byte) error {
	var stored storedSubscription
	if err := json.Unmarshal(value, &stored); err != nil {
		return err
	}
	stored.upgrade()
	e.addSubscription(stored)
	return nil
}

// upgrade moves a queue's delay from where format 1 kept it, among a door's notes.
func (s *Subscription) upgrade() {
	const note = "sqs.DelaySeconds"
	if seconds, err := strconv.Atoi(s.Notes[note]); err == nil {
		s.Delay = time.Duration(seconds) * time.Second
		delete(s.Notes, note)
	}
}

func (e *engine) inPartition(restore func(*partition, key, []byte) error) func(key, []byte) error {
	return func(k key, value []byte) error {
		p := e.partitionByID(k.owner(), int32(k.partition()))
		if p == nil {
			return errOrphan
		}
		return restore(p, k, value)
	}
}

func (e *engine) inSubscription(restore func(*subscription, key, []byte) error) func(key, []byte) error {
	return func(k key, value []byte) error {
		s := e.subscriptionsByID[k.owner()]
		if s == nil {
			return errOrphan
		}
		return restore(s, k, value)
	}
}

func (e *engine) dropTransients() {
	for _, s := range e.subscriptions {
		if s.Transient {
			e.deleteSubscription(s)
		}
	}
	for _, t := range e.topics {
		if t.Transient {
			e.deleteTopic(t)
		}
	}
}
