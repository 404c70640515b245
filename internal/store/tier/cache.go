package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"
)

// cache holds the pieces that have been fetched, or are being. Those who want the same piece share one request.
type cache struct {
	// buffers holds the contents of pieces that have gone, each of bufferBytes.
	buffers     sync.Pool
	bufferBytes int

	mu sync.Mutex
	// lent is the part of bytes that an upload is using.
	bytes, lent, limit int
	pieces             map[pieceKey]*piece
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
	// users counts the reads that may yet look at the content. One that gives up stays counted.
	users int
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
	// A reader in order has up to mostAhead pieces read ahead, and one request takes up to mostPerRequest of them.
	mostAhead, mostPerRequest = 64, 4
)

var errSlow = errors.New("it has not answered in time")

// piece returns one that has its content, which stays until use is called.
func (r *reader) piece(ctx context.Context, at pieceKey) (*piece, error) {
	c := &r.archive.cache
	c.mu.Lock()
	p, wait := c.pieces[at], patience
	ready := p != nil && p.stage != fetching
	if p != nil {
		p.users++
	}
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
			p, next = r.fetch(o, at.index)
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

func (r *reader) pieceKey(o *object, index int) pieceKey {
	return pieceKey{r.number, o.group, o.id, index}
}

// fetch starts on a piece that a reader is waiting for, unless the cache has it. Without room, it returns what to wait for.
func (r *reader) fetch(o *object, index int) (_ *piece, room <-chan struct{}) {
	c, at := &r.archive.cache, r.pieceKey(o, index)
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pieces[at]
	if p == nil {
		if p = c.add(at, o.pieces[index].length, 0); p == nil {
			return nil, c.changed
		}
		go r.download(o, index, []*piece{p}, true)
	}
	p.users++
	return p, nil
}

// add returns nil if there is no room. ahead is zero if a reader is waiting.
func (c *cache) add(at pieceKey, length, ahead int) *piece {
	p := &piece{done: make(chan struct{}), bytes: max(length, leastCharge), stage: fetching, ahead: ahead}
	if c.suitsBuffer(length) {
		p.bytes = max(c.bufferBytes, leastCharge)
	}
	if !c.makeRoom(p.bytes, ahead == 0) {
		return nil
	}
	c.pieces[at], c.bytes = p, c.bytes+p.bytes
	return p
}

func (c *cache) suitsBuffer(length int) bool {
	return length > c.bufferBytes/2 && length <= c.bufferBytes
}

func (c *cache) buffer(length int) []byte {
	if !c.suitsBuffer(length) {
		return make([]byte, length)
	} else if used, ok := c.buffers.Get().(*[]byte); ok {
		return (*used)[:length]
	}
	return make([]byte, length, c.bufferBytes)
}

// download reads a run of pieces with one request. Each can be used as soon as it has arrived.
func (r *reader) download(o *object, first int, run []*piece, awaited bool) {
	c, infos, parts := &r.archive.cache, o.pieces[first:], make([][]byte, len(run))
	for i := range parts {
		parts[i] = c.buffer(infos[i].length)
	}
	arrived := 0
	err := r.archive.bucket.ReadParts(r.life, o.name, infos[0].offset, parts, func(i int) bool {
		if !infos[i].matches(parts[i]) {
			return false
		}
		at := r.pieceKey(o, first+i)
		run[i].content, arrived = parts[i], i+1
		r.noteOutcome(&r.reading, nil)
		r.acquit(at)
		c.finish(at, run[i], true)
		return true
	})
	if err == nil {
		return
	}
	lost := SeemsLost(err)
	if err = fmt.Errorf("%w: %w", ErrUnreadable, err); !lost {
		r.noteOutcome(&r.reading, err)
	} else if awaited { // One that is read ahead may rightly have been deleted.
		r.suspect(r.pieceKey(o, first), o, err)
	}
	for i := arrived; i < len(run); i++ {
		run[i].err = err
		c.finish(r.pieceKey(o, first+i), run[i], !lost && r.life.Err() == nil)
	}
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
	p := c.pieces[at]
	if p.users == 0 && cap(p.content) == c.bufferBytes {
		c.buffers.Put(new(p.content))
	}
	c.bytes -= p.bytes
	delete(c.pieces, at)
}

// lend takes room that no reader needs just now, if there is that much.
func (c *cache) lend(bytes int) (lent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if lent = c.makeRoom(bytes, false); lent {
		c.bytes, c.lent = c.bytes+bytes, c.lent+bytes
	}
	return lent
}

func (c *cache) takeBack(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes, c.lent = c.bytes-bytes, c.lent-bytes
}

// makeRoom lets a piece that is larger than the whole cache have it alone.
func (c *cache) makeRoom(bytes int, awaited bool) bool {
	for now := time.Now(); len(c.pieces) > 0 && c.bytes+bytes > c.limit; {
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

// use ends a read of a piece. If that is the first to reach its end, it returns how many more to read ahead:
// twice as many as before, up to an equal share among the groups that are being read.
func (c *cache) use(at pieceKey, p *piece, toEnd bool) (ahead int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := p.stage
	p.users--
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
	return max(min(2*max(p.ahead, 1), (c.limit-c.lent)*7/8/p.bytes/len(streams), mostAhead), 1)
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
		for perRequest := min(max(count/mostPerRequest, 1), mostPerRequest); first < len(o.pieces); {
			// Requests end at fixed places, so each waits until all of it is near enough.
			end := min(first-first%perRequest+perRequest, len(o.pieces))
			if left -= end - first; left < 0 || !r.fetchAhead(o, first, end, count) {
				return
			}
			first = end
		}
	}
}

// fetchAhead starts on those of some pieces that the cache lacks, and reports whether it had room for all.
func (r *reader) fetchAhead(o *object, first, end, ahead int) bool {
	c := &r.archive.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for first < end {
		if p := c.pieces[r.pieceKey(o, first)]; p != nil {
			p.ahead, first = max(p.ahead, ahead), first+1
			continue
		}
		var run []*piece
		for i := first; i < end && c.pieces[r.pieceKey(o, i)] == nil; i++ {
			p := c.add(r.pieceKey(o, i), o.pieces[i].length, ahead)
			if p == nil {
				break
			}
			run = append(run, p)
		}
		if len(run) == 0 {
			return false
		}
		go r.download(o, first, run, false)
		first += len(run)
	}
	return true
}
