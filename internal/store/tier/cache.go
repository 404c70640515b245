package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

// cache holds the pieces that have been fetched, or are being. Those who want the same piece share one request.
type cache struct {
	mu           sync.Mutex
	bytes, limit int
	pieces       map[pieceKey]*piece
	// changed is closed when a fetch ends, which may make room.
	changed chan struct{}
	// failing is set from when a fetch fails or tries a reader's patience, until one succeeds.
	failing bool
}

type pieceKey struct {
	reader int64
	group  string
	object uint64
	index  int
}

// piece has its content or its error once done is closed. The cache's lock guards the fields after those.
type piece struct {
	done    chan struct{}
	content []byte
	err     error

	bytes  int
	stage  stage
	usedAt time.Time
	// ahead is how many pieces were being read ahead when this one was asked for.
	ahead int
}

// stage orders pieces by how readily they make room.
type stage uint8

const (
	finished stage = iota
	begun
	unread
	fetching
)

const (
	// A read waits for patience, and during an outage for briefPatience, so that what else its caller has to do goes on.
	patience      = 5 * time.Second
	briefPatience = 250 * time.Millisecond
	// staleAfter is when a piece that nobody is reading gives way to one that is only expected to be read.
	staleAfter = 5 * time.Second
	// leastCharge bounds the number of pieces, all of which are looked at to make room.
	leastCharge = 32 << 10
)

var errSlow = errors.New("it has not answered in time")

// piece returns one that has its content.
func (r *reader) piece(ctx context.Context, at pieceKey) (*piece, error) {
	c := &r.archive.cache
	c.mu.Lock()
	p, wait := c.pieces[at], patience
	ready := p != nil && p.stage != fetching
	if c.failing {
		wait = briefPatience
	}
	c.mu.Unlock()
	if ready {
		return p, nil
	} else if ctx.Value(localOnly{}) != nil {
		return nil, ErrNotLocal
	}
	var o *object
	if p == nil {
		var err error
		if o, err = getObject(ctx, r.Store, rowKey(objectPrefix, at.group, at.object)); err != nil {
			return nil, err
		} else if o == nil || at.index >= len(o.pieces) {
			return nil, fmt.Errorf("%w: a row's object is not known: %w", ErrUnreadable, fs.ErrNotExist)
		}
	}
	var timeout <-chan time.Time
	if !r.patient {
		timeout = time.After(wait)
	}
	for {
		var next <-chan struct{}
		if p == nil {
			p, next = r.fetch(o, at.index, 0)
		}
		if p != nil {
			next = p.done
		}
		select {
		case <-next:
			if p != nil {
				return p, p.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			c.mu.Lock()
			c.failing = true
			c.mu.Unlock()
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, errSlow)
		}
	}
}

// fetch starts on a piece, unless the cache has it. Without room, it returns what to wait for. ahead is zero if a reader is waiting.
func (r *reader) fetch(o *object, index, ahead int) (_ *piece, room <-chan struct{}) {
	c, at, info := &r.archive.cache, pieceKey{r.number, o.group, o.id, index}, o.pieces[index]
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pieces[at]
	if p != nil {
		p.ahead = max(p.ahead, ahead)
		return p, nil
	}
	p = &piece{done: make(chan struct{}), bytes: max(info.length, leastCharge), stage: fetching, ahead: ahead}
	if !c.makeRoom(p.bytes, ahead == 0) {
		return nil, c.changed
	}
	c.pieces[at], c.bytes = p, c.bytes+p.bytes
	go func() {
		content := make([]byte, info.length)
		err := r.archive.bucket.ReadAt(r.life, o.name, info.offset, content, func(b []byte) bool { return xxhash.Sum64(b) == info.hash })
		if p.content = content; err != nil {
			p.content, p.err = nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
		// One that is read ahead may rightly have been deleted.
		absent := errors.Is(err, fs.ErrNotExist)
		if !absent || ahead == 0 {
			r.noteOutcome(&r.reading, p.err)
		}
		c.finish(at, p, !absent && r.life.Err() == nil)
	}()
	return p, nil
}

func (c *cache) finish(at pieceKey, p *piece, tellsOfOutage bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.stage, p.usedAt = unread, time.Now(); p.err != nil {
		c.remove(at)
	}
	if tellsOfOutage {
		c.failing = p.err != nil
	}
	close(p.done)
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *cache) remove(at pieceKey) {
	c.bytes -= c.pieces[at].bytes
	delete(c.pieces, at)
}

// makeRoom lets a piece that is larger than the whole cache have it alone.
func (c *cache) makeRoom(bytes int, awaited bool) bool {
	for now := time.Now(); c.bytes > 0 && c.bytes+bytes > c.limit; {
		var victim pieceKey
		var usedAt time.Time
		least := fetching
		for at, p := range c.pieces {
			stage := p.stage
			if stage != fetching && now.Sub(p.usedAt) > staleAfter {
				stage = finished
			}
			if cmp.Or(cmp.Compare(stage, least), p.usedAt.Compare(usedAt)) < 0 {
				victim, least, usedAt = at, stage, p.usedAt
			}
		}
		if least == fetching || least != finished && !awaited {
			return false
		}
		c.remove(victim)
	}
	return true
}

// use notes a read of a piece. If that is the first to reach its end, it returns how many more to read ahead:
// twice as many as before, up to an equal share among the groups that are being read.
func (c *cache) use(at pieceKey, p *piece, toEnd bool) (ahead int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := p.stage
	if p.stage, p.usedAt = min(was, begun), time.Now(); !toEnd || was == finished {
		return 0
	}
	p.stage = finished
	streams := map[pieceKey]bool{{reader: at.reader, group: at.group}: true}
	for other, q := range c.pieces {
		if q.stage == fetching || q.stage != finished && p.usedAt.Sub(q.usedAt) < staleAfter {
			streams[pieceKey{reader: other.reader, group: other.group}] = true
		}
	}
	const most = 24
	return max(min(2*max(p.ahead, 1), c.limit*3/4/p.bytes/len(streams), most), 1)
}

// readAhead starts on the pieces that follow one, in its object and in the group's next.
func (r *reader) readAhead(after pieceKey, count int) {
	span := keys{string(rowKey(objectPrefix, after.group, after.object)), under(objectPrefix + after.group).to}
	const mostObjects = 8
	found, _ := r.Store.Scan(r.life, span.scan(mostObjects)) // The read that needs them will meet any error.
	left := count
	for _, row := range found {
		o, err := decodeObject(row.Key, row.Value)
		if err != nil || o.state != moved {
			continue
		}
		first := 0
		if o.id == after.object {
			first = after.index + 1
		}
		for index := first; index < len(o.pieces); index++ {
			if p, _ := r.fetch(o, index, count); p == nil {
				return
			}
			if left--; left == 0 {
				return
			}
		}
	}
}
