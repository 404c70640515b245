package broker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"waybill/internal/store"
)

// key is a row's key: a byte for the kind of row, then big-endian numbers, so that keys sort as
// their numbers do. docs/architecture.md lists the layouts.
type key []byte

// The kinds of row.
const (
	metaRow         = 'm'
	topicRow        = 't' // topic
	partitionRow    = 'p' // topic, partition
	epochsRow       = 'e' // topic, partition
	chunkRow        = 'c' // topic, partition, last offset
	entryRow        = 'i' // topic, partition, last offset
	pinRow          = 'n' // topic, partition, first offset
	producerRow     = 'r' // topic, partition, producer
	dedupRow        = 'k' // topic, digest
	subscriptionRow = 's' // subscription
	headerRow       = 'h' // subscription
	cursorRow       = 'u' // subscription
	pageRow         = 'g' // subscription, first sequence
	activeRow       = 'o' // subscription, first sequence
	deadRow         = 'd' // subscription, first sequence
	attemptRow      = 'a' // subscription, sequence, attempt
	agendaRow       = 'x' // time, kind of the rows to review, their owner, a number
	documentRow     = 'y' // kind, zero byte, name
)

func rowsOf(kind byte) key { return append(make(key, 0, 24), kind) }

func ownedBy(kind byte, owner uint32) key { return rowsOf(kind).add32(owner) }

// add32 and add64 append in place, so each key is built from a fresh rowsOf.
func (k key) add32(v uint32) key { return binary.BigEndian.AppendUint32(k, v) }
func (k key) add64(v uint64) key { return binary.BigEndian.AppendUint64(k, v) }

func (k key) owner() uint32     { return binary.BigEndian.Uint32(k[1:]) }
func (k key) partition() uint32 { return binary.BigEndian.Uint32(k[5:]) }
func (k key) last64() uint64    { return binary.BigEndian.Uint64(k[len(k)-8:]) }

// next is the lowest key above k.
func (k key) next() key { return append(bytes.Clone(k), 0) }

// end is the lowest key above all that start with k.
func (k key) end() key {
	end := bytes.Clone(k)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

// storeError puts a failed read in this package's words.
func storeError(err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// rows reads a store, and names its errors.
type rows struct{ store store.Store }

func (s rows) get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	values, err := s.store.Get(ctx, keys...)
	return values, storeError(err)
}

func (s rows) scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	found, err := s.store.Scan(ctx, r)
	return found, storeError(err)
}

// each visits the rows from one key up to another, a bounded number at a time.
func (s rows) each(ctx context.Context, from, to key, visit func(k key, value []byte) error) error {
	for {
		found, err := s.scan(ctx, store.Range{From: from, To: to, MaxRows: 4096, MaxBytes: 4 << 20})
		if err != nil || len(found) == 0 {
			return err
		}
		for _, row := range found {
			if err := visit(row.Key, row.Value); err != nil {
				return err
			}
		}
		from = key(found[len(found)-1].Key).next()
	}
}

func (s rows) eachUnder(ctx context.Context, prefix key, visit func(k key, value []byte) error) error {
	return s.each(ctx, prefix, prefix.end(), visit)
}
