package delivery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"waybill/internal/broker/log"
	"waybill/internal/core/ledger"
)

const (
	// listedKeys is how many keys one count of a large backlog lists for the pages that follow, at 16 bytes each.
	listedKeys = 100_000
	// listLifetime is how long, at the least, later pages are cut from one count.
	listLifetime = time.Minute
)

// keyListing is the blocked keys of one subscription from a sequence number on. A dispatcher keeps only its latest.
type keyListing struct {
	subscription uint32
	from         uint64
	keys         []ledger.BlockedKey
	// whole is set if no key lies beyond these.
	whole   bool
	endedAt time.Time
	cost    time.Duration
}

// BlockedKeys lists the keys that wait behind a dead letter, a retry or a delayed event, in the order in which those
// were published, from the cursor on (zero at first). A page may be short; the list ends when next is zero.
// The obstacles are as they are now, but the numbers behind them may be those of an earlier page's count.
func (ss Subscriptions) BlockedKeys(ctx context.Context, name string, cursor uint64, limit int) (keys []BlockedKey, next uint64, _ error) {
	d := ss.Current()
	var possible, small bool
	var rules ledger.Rules
	s, err := view(d, name, func(s *subscription) (*subscription, error) {
		may := s.mayBlock()
		possible, small, rules = slices.Contains(may[:], true), s.surveySize() <= smallBacklog, s.ledger.Rules(d.commits.Now)
		return s, nil
	})
	if err != nil || !possible {
		return nil, 0, err
	}
	limit = log.PageLimit(limit)
	var listing *keyListing
	if small {
		listing, err = d.listKeys(ctx, s, cursor, limit+1, leastCensusKeys)
	} else {
		listing, err = d.largeListing(ctx, s, cursor, limit+1)
	}
	if err != nil {
		return nil, 0, err
	}
	page := listing.after(cursor)
	if len(page) > limit {
		page, next = page[:limit], page[limit].HeadSeq
	}
	keys, err = d.showKeys(ctx, s, page, func(head *ledger.Record) bool { return rules.ObstacleOf(head) != ledger.NoObstacle })
	return keys, next, err
}

func (l *keyListing) after(cursor uint64) []ledger.BlockedKey {
	at, _ := slices.BinarySearchFunc(l.keys, cursor, func(key ledger.BlockedKey, seq uint64) int { return cmp.Compare(key.HeadSeq, seq) })
	return l.keys[at:]
}

// serves is stricter for a first page, which someone may load again to see a change.
func (l *keyListing) serves(s *subscription, cursor uint64, count int) bool {
	if l == nil || l.subscription != s.id || cursor < l.from || !l.whole && len(l.after(cursor)) < count {
		return false
	}
	age := time.Since(l.endedAt)
	return age < reuseFactor*l.cost || cursor != 0 && age < listLifetime
}

func (d *Dispatcher) largeListing(ctx context.Context, s *subscription, cursor uint64, count int) (*keyListing, error) {
	if l := d.keyListing.Load(); l.serves(s, cursor, count) {
		return l, nil
	}
	censusKeys, giveBack, err := d.borrowForCensus(ctx, s)
	if err != nil {
		return nil, err
	}
	defer giveBack()
	if l := d.keyListing.Load(); l.serves(s, cursor, count) {
		return l, nil
	}
	l, err := d.listKeys(ctx, s, cursor, listedKeys, censusKeys)
	if err == nil {
		d.keyListing.Store(l)
	}
	return l, err
}

func (d *Dispatcher) listKeys(ctx context.Context, s *subscription, from uint64, count, censusKeys int) (*keyListing, error) {
	began := time.Now()
	v, err := d.survey(ctx, s, ledger.KeyList{From: from, Max: count}, censusKeys)
	if err != nil {
		return nil, err
	}
	return &keyListing{s.id, from, v.listed, len(v.listed) < count, time.Now(), time.Since(began)}, nil
}

// showKeys reads the keys' first records afresh, so that an old survey never blames one that has been dealt with.
func (d *Dispatcher) showKeys(ctx context.Context, s *subscription, counted []ledger.BlockedKey, blocks func(*ledger.Record) bool) (keys []BlockedKey, err error) {
	var heads []foundRecord
	var pages []ledger.Page
	for _, key := range counted {
		if len(pages) == 0 || pages[0].Find(key.HeadSeq) == nil {
			if pages, err = d.pageAt(ctx, s, key.HeadSeq); err != nil {
				return nil, err
			}
		}
		for _, page := range pages {
			if r := page.Find(key.HeadSeq); r != nil && blocks(r) {
				heads, keys = append(heads, foundRecord{s, r}), append(keys, BlockedKey{Waiting: key.Waiting})
			}
		}
	}
	if len(heads) == 0 {
		return nil, nil
	}
	records, err := d.describe(ctx, heads)
	for i, head := range records {
		keys[i].Head = head
	}
	return keys, err
}
