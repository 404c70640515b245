package commit

import (
	"errors"
	"math"
)

// Size is how much work a change is. Records counts the events, records, receipts or rows that it touches.
type Size struct{ Records, Bytes int }

func (s Size) within(limit Size) bool { return s.Records <= limit.Records && s.Bytes <= limit.Bytes }

var (
	// ordinary is the largest change that shares a commit.
	ordinary = Size{8 * maxRecords, MaxBytes}
	// small is the largest that a full commit still takes, so that it does not queue behind many large ones.
	small = Size{maxRecords / 32, MaxBytes / 256}
)

// maxExtras bounds the small changes that a full commit takes.
const maxExtras = 64

// ErrNoRoom is what a change returns, having done nothing, when it turns out to make more records
// than it was allowed. It is run again with more.
var ErrNoRoom = errors.New("the change is larger than the room that it was given")

// Begin is Locked for a change that can make a commit large. It waits until the open commit has
// room, and returns the commit that holds the change.
func (p *Pipeline) Begin(change func() error) (*Commit, error) {
	return p.BeginSized(ordinary, func(int) error { return change() })
}

// BeginAtOnce is Begin for a caller that paces itself, and must not be held back by publishers.
func (p *Pipeline) BeginAtOnce(change func() error) (*Commit, error) {
	return View(p, func() (*Commit, error) { return p.Open(), change() })
}

// BeginSized is Begin for a change of at least that size. One that is larger than ordinary runs alone.
func (p *Pipeline) BeginSized(size Size, change func(maxRecords int) error) (*Commit, error) {
	p.Lock()
	for p.stopped == nil && size.within(ordinary) {
		c, room := p.open, ordinary
		switch {
		case c.exclusive || p.reserved || c.full() && (!size.within(small) || c.extras == maxExtras):
			p.sealed.Wait()
			continue
		case c.full():
			c.extras, room = c.extras+1, small
		}
		if stored, err := p.run(change, room.Records); !errors.Is(err, ErrNoRoom) {
			p.Unlock()
			return stored, err
		}
		size.Records = room.Records + 1
	}
	p.Unlock()
	return p.beginAlone(change)
}

func (p *Pipeline) run(change func(maxRecords int) error, maxRecords int) (*Commit, error) {
	p.Now = p.lock.clock.now()
	return p.Open(), change(maxRecords)
}

// beginAlone gives a change a commit that takes no other publish. It first lets the commit after
// the last such one become durable, so whoever waited behind that does not wait behind this too.
func (p *Pipeline) beginAlone(change func(maxRecords int) error) (*Commit, error) {
	p.oversized.Lock()
	defer p.oversized.Unlock()
	p.Lock()
	defer p.Unlock()
	for p.stopped == nil && p.lastExclusive != 0 && p.durable <= p.lastExclusive {
		c := p.Open()
		p.Unlock()
		<-c.done
		p.Lock()
	}
	p.reserved = true
	if p.stopped == nil && p.open.Bytes > 0 {
		p.sealed.Wait()
	}
	p.reserved = false
	if p.stopped != nil {
		return nil, p.stopped
	}
	p.open.exclusive, p.lastExclusive = true, p.open.Number
	return p.run(change, math.MaxInt)
}
