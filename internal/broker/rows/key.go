// Package rows names the kinds of row in a namespace's store, builds their keys, and reads them.
// docs/storage.md has the layouts.
package rows

import (
	"bytes"
	"encoding/binary"
)

// Kind is the first byte of a key. The package named above a kind owns its rows.
type Kind byte

// The kinds, each with the rest of its key.
const (
	// commit
	Meta Kind = 'm'
	// catalog
	Topic        Kind = 't' // topic
	Subscription Kind = 's' // subscription
	Binding      Kind = 'b' // topic or subscription, order
	// log
	Partition  Kind = 'p' // topic, partition
	Epochs     Kind = 'e' // topic, partition
	Chunk      Kind = 'c' // topic, partition, last offset
	ChunkEntry Kind = 'i' // topic, partition, last offset
	Pin        Kind = 'n' // topic, partition, first offset
	Producer   Kind = 'r' // topic, partition, producer
	Dedup      Kind = 'k' // topic, digest

	OpenTransaction Kind = 'O' // topic, partition, producer
	Abort           Kind = 'A' // topic, partition, offset of the marker

	Stretches  Kind = 'I' // topic, partition
	IndexBlock Kind = 'J' // topic, partition, stretch, block
	// delivery
	Header     Kind = 'h' // subscription
	Cursor     Kind = 'u' // subscription
	Page       Kind = 'g' // subscription, first sequence
	OpenMarker Kind = 'o' // subscription, first sequence
	DeadMarker Kind = 'd' // subscription, first sequence
	LaneEntry  Kind = 'q' // subscription, lane, key, first sequence
	LaneHead   Kind = 'w' // subscription, lane
	KeyIndex   Kind = 'z' // subscription
	Postings   Kind = 'j' // subscription, generation and bucket, last sequence, segment
	Attempt    Kind = 'a' // subscription, sequence, attempt

	Correction    Kind = 'C' // subscription, sequence, attempt, time
	CorrectedBody Kind = 'B' // subscription, sequence

	Uncommitted Kind = 'U' // subscription, transaction
	KeySources  Kind = 'K' // subscription
	// transactions
	Transactor Kind = 'T' // transactional id
	// cleanup
	Cleanup Kind = 'x' // time, kind of the rows to review, their owner, a number
	// documents
	Document Kind = 'y' // kind, zero byte, name
)

// kinds lists them all, so two with one letter do not compile. keyBytes is zero where it varies.
var kinds = map[Kind]struct {
	name     string
	keyBytes int
}{
	Meta: {"counters", 1}, Topic: {"topic", 5}, Subscription: {"subscription", 5}, Binding: {"binding", 13},
	Partition: {"partition", 9}, Epochs: {"epochs", 9}, Chunk: {"chunk", 17}, ChunkEntry: {"chunk entry", 17},
	Pin: {"pin", 17}, Producer: {"producer", 17}, Dedup: {"dedup key", 21},
	OpenTransaction: {"open transaction", 17}, Abort: {"aborted transaction", 17}, Uncommitted: {"uncommitted records", 13}, Transactor: {"transactional id", 0},
	Stretches: {"list of indexed stretches", 9}, IndexBlock: {"block of the key index", 21}, KeySources: {"sources of keyed records", 5},
	Header: {"counters of a subscription", 5}, Cursor: {"replay cursor", 5}, Page: {"page", 13},
	OpenMarker: {"page marker", 13}, DeadMarker: {"page marker", 13}, Attempt: {"attempt", 17},
	LaneEntry: {"entry of a parked page", 25}, LaneHead: {"head of a lane", 9}, KeyIndex: {"key index", 5}, Postings: {"postings", 21},
	Correction: {"correction", 25}, CorrectedBody: {"corrected body", 13},
	Cleanup: {"clean-up task", 22}, Document: {"document", 0},
}

// Key is a Kind followed by big-endian numbers, so that keys sort as their numbers do.
type Key []byte

// All is the start of every key of this kind.
func (k Kind) All() Key { return append(make(Key, 0, 32), byte(k)) }

// Of is the start of the keys that belong to one topic or subscription.
func (k Kind) Of(owner uint32) Key { return k.All().Add32(owner) }

// Add32 appends in place, so each key is built from a fresh All or Of.
func (k Key) Add32(v uint32) Key { return binary.BigEndian.AppendUint32(k, v) }

// Add64 appends in place too.
func (k Key) Add64(v uint64) Key { return binary.BigEndian.AppendUint64(k, v) }

// Owner is the topic or subscription in a key.
func (k Key) Owner() uint32 { return binary.BigEndian.Uint32(k[1:]) }

// Partition is the number after the owner.
func (k Key) Partition() int32 { return int32(binary.BigEndian.Uint32(k[5:])) }

// Last64 is the number that ends a key.
func (k Key) Last64() uint64 { return binary.BigEndian.Uint64(k[len(k)-8:]) }

// Next is the lowest key above k.
func (k Key) Next() Key { return append(bytes.Clone(k), 0) }

// End is the lowest key above all that start with k.
func (k Key) End() Key {
	end := bytes.Clone(k)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}
