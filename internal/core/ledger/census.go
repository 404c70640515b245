package ledger

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"waybill/internal/core/keyindex"
)

// BlockedKeysKept is how many of the most blocked keys a census finds.
const BlockedKeysKept = 20

// KeyCensus finds exactly which records wait for their key, in bounded memory. It is shown a
// subscription's active records in order of sequence, once or several times.
//
// One pass is enough if the keys fit its table. Otherwise the first pass only learns, in a Bloom filter,
// which keys may have a second record, since no other key makes anything wait. Each later pass counts
// as large a range of those keys' hashes as fits.
type KeyCensus struct {
	// Behind counts the records that wait on nothing but their key, and Blocked lists the keys
	// with the most records behind a failure. Both are complete after the last pass.
	Behind  int64
	Blocked []BlockedKey
	// Obstructed sums up the keys by their obstacle, and List collects some of them if it is set up to.
	Obstructed [NumObstacles]Obstructed
	List       KeyList

	rules            Rules
	records, maxKeys int
	// keys holds the hashes from from to to, both included.
	keys     map[uint64]keyCount
	from, to uint64
	// repeated is made when the table first overflows, and seen lasts from then to the end of that pass.
	seen, repeated *keyindex.Filter
}

// BlockedKey is the first record of a key, and the number of pending records after it.
type BlockedKey struct {
	HeadSeq uint64
	Waiting int64
}

// keyCount is packed into 16 bytes, because the table's size decides the number of passes.
type keyCount struct {
	// head is the sequence number of the key's first record, below its Obstacle, headHasFailed and headIsFree.
	head            uint64
	waiting, behind uint32
}

const (
	// headIsFree says that the first record waits on nothing, as far as has been seen.
	headIsFree    = 1 << 63
	headHasFailed = 1 << 62
)

func (k keyCount) headSeq() uint64 { return k.head & (1<<seqBits - 1) }
func (k keyCount) obstacle() Obstacle {
	return Obstacle(k.head &^ (headIsFree | headHasFailed) >> seqBits)
}

// NewKeyCensus expects about that many records. It takes about 35 bytes for each of maxKeys, and as much again for filters.
func NewKeyCensus(rules Rules, records, maxKeys int) *KeyCensus {
	return &KeyCensus{rules: rules, records: records, maxKeys: maxKeys, keys: map[uint64]keyCount{}, to: math.MaxUint64}
}

// Add takes the next record of a pass.
func (c *KeyCensus) Add(r *Record) {
	if !c.rules.takesKey(r) || r.KeyHash < c.from || r.KeyHash > c.to {
		return
	}
	switch prefix := keyindex.PrefixOf(r.KeyHash); {
	case c.seen != nil && c.seen.MayHave(prefix):
		c.repeated.Add(prefix)
	case c.seen != nil:
		c.seen.Add(prefix)
	case c.repeated == nil || c.repeated.MayHave(prefix):
		if c.count(r); len(c.keys) > c.maxKeys {
			c.makeRoom()
		}
	}
}

func (c *KeyCensus) count(r *Record) {
	key, known := c.keys[r.KeyHash]
	wait := c.rules.WaitOf(r, false)
	switch {
	case !known:
		if key.head = r.Event.Seq | uint64(c.rules.ObstacleOf(r))<<seqBits; r.Class != NoClass {
			key.head |= headHasFailed
		}
		if wait == OnWorker {
			key.head |= headIsFree
		}
	case wait == OnWorker:
		key.behind++
	case wait == OnInFlight && key.head&headIsFree != 0:
		// A replay or a redrive has put the head before a record that was already out.
		key.head &^= headIsFree
		key.behind++
	}
	if known && r.State == Pending {
		key.waiting++
		if obstacle := key.obstacle(); obstacle != NoObstacle && (obstacle != Delay || wait == OnWorker) {
			c.Obstructed[obstacle].noteWaiting(key.headSeq(), r.Since)
		}
	}
	c.keys[r.KeyHash] = key
}

func (c *KeyCensus) makeRoom() {
	if c.repeated != nil {
		for len(c.keys) > c.maxKeys {
			c.to = c.from + (c.to-c.from)/4*3
			maps.DeleteFunc(c.keys, func(hash uint64, _ keyCount) bool { return hash > c.to })
		}
		return
	}
	filter := func(maxBytes int) *keyindex.Filter {
		maxBytes = max(maxBytes, 4096)
		return keyindex.NewFilter(min(c.records, maxBytes), maxBytes)
	}
	c.seen, c.repeated = filter(22*c.maxKeys), filter(11*c.maxKeys)
	for hash, key := range c.keys {
		if c.seen.Add(keyindex.PrefixOf(hash)); key.waiting > 0 {
			c.repeated.Add(keyindex.PrefixOf(hash))
		}
	}
	clear(c.keys)
}

// EndPass reports whether the records must be shown again.
func (c *KeyCensus) EndPass() (again bool) {
	if c.seen != nil {
		c.seen = nil
		return true
	}
	for _, key := range c.keys {
		c.Behind += int64(key.behind)
		blocked, obstacle := BlockedKey{key.headSeq(), int64(key.waiting)}, key.obstacle()
		if key.head&headHasFailed != 0 && key.waiting > 0 {
			c.rank(blocked)
		}
		// A delay holds nothing back while the later records are delayed too.
		if obstacle != NoObstacle && key.waiting > 0 && (obstacle != Delay || key.behind > 0) {
			sum := &c.Obstructed[obstacle]
			sum.Keys, sum.Waiting, sum.Due = sum.Keys+1, sum.Waiting+blocked.Waiting, sum.Due+int64(key.behind)
			c.List.add(blocked)
		}
	}
	clear(c.keys)
	again = c.to != math.MaxUint64
	c.from, c.to = c.to+1, math.MaxUint64
	return again
}

func (c *KeyCensus) rank(key BlockedKey) {
	at, _ := slices.BinarySearchFunc(c.Blocked, key, func(a, b BlockedKey) int {
		return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.HeadSeq, b.HeadSeq))
	})
	if at < BlockedKeysKept {
		c.Blocked = slices.Insert(c.Blocked[:min(len(c.Blocked), BlockedKeysKept-1)], at, key)
	}
}
