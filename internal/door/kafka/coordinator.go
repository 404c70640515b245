package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
)

// coordinator gives each group that has members a lock and a timer, sends its answers, and passes
// every change of its roster to the engine.
//
// Lock order: a liveGroup, then the coordinator or the engine.
type coordinator struct {
	ctx  context.Context
	mu   sync.Mutex
	live map[groupKey]*liveGroup
}

// groupKey holds the namespace itself, because one that moves away and back is a new one.
type groupKey struct {
	engine engine
	store  *groups.Groups
	name   string
}

type liveGroup struct {
	key groupKey

	mu sync.Mutex
	// group is nil until it has been read from the engine.
	group *group.Group
	timer *time.Timer
	// saved is the commit with the latest roster, or nil. unsaved is why the engine refused a later one.
	saved   *commit.Commit
	unsaved error
	// reloads is the namespace's count of them when the group was last used.
	reloads int64
	// retired says that this is no longer the coordinator's entry for the group.
	retired bool
}

// with runs use on a group, alone. The group is returned for awaitSaved.
func (c *coordinator) with(key groupKey, use func(g *group.Group, now time.Time) error) (*liveGroup, error) {
	l := c.lock(key)
	defer l.mu.Unlock()
	reloads := key.engine.Stats().Reloads
	if l.group == nil {
		stored, err := key.store.Get(c.ctx, key.name)
		if errors.Is(err, errs.ErrNotFound) {
			err = nil
		}
		if err != nil {
			c.retire(l)
			return nil, err
		}
		l.group, l.reloads = group.Restore(stored.Roster, time.Now()), reloads
	}
	if l.group.Type() == group.ConsumerType {
		if err := showTopics(l.group, key.store); err != nil {
			if l.timer == nil {
				c.retire(l) // It was read just now, and nothing would ever let go of it.
			}
			return nil, err
		}
	}
	if l.reloads != reloads {
		l.group.Retell()
	}
	err := use(l.group, time.Now())
	// After a reload the roster's commit may be the one that failed, and the engine must hear that the members are watched.
	c.settle(l, l.reloads != reloads)
	l.reloads = reloads
	return l, cmp.Or(l.unsaved, err)
}

func showTopics(g *group.Group, from *groups.Groups) error {
	topics, err := from.Catalog()
	if err == nil {
		g.Observe(topics)
	}
	return err
}

func (c *coordinator) lock(key groupKey) *liveGroup {
	for {
		c.mu.Lock()
		l := c.live[key]
		if l == nil {
			l = &liveGroup{key: key}
			c.live[key] = l
		}
		c.mu.Unlock()

		l.mu.Lock()
		if !l.retired {
			return l
		}
		l.mu.Unlock()
	}
}

// settle tells the engine what changed, and sets the timer or lets go of a group with nobody in it.
func (c *coordinator) settle(l *liveGroup, reloaded bool) {
	answers, changed := l.group.Take()
	if changed || reloaded {
		l.saved, l.unsaved = l.key.store.BeginSetRoster(c.ctx, l.key.name, l.group.Roster())
	}
	if l.unsaved != nil {
		// The members go back to what the engine knows, or join afresh.
		answers = append(answers, l.group.Abandon(l.unsaved)...)
	}
	for _, answer := range answers {
		answer.To.(chan group.Answer) <- answer // It has room.
	}
	switch due := l.group.NextDue(); {
	case due.IsZero(), l.unsaved != nil:
		c.retire(l)
	case l.timer == nil:
		l.timer = time.AfterFunc(time.Until(due), func() { c.expire(l) })
	default:
		l.timer.Reset(time.Until(due))
	}
}

func (c *coordinator) expire(l *liveGroup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.retired {
		l.group.Expire(time.Now())
		c.settle(l, false)
	}
}

// awaitSaved waits until the group's roster is durable, so that a member who has been told its
// partitions is still known after a crash.
func (l *liveGroup) awaitSaved(ctx context.Context) error {
	l.mu.Lock()
	saved, err := l.saved, l.unsaved
	l.mu.Unlock()
	if saved == nil {
		return err
	}
	return saved.Wait(ctx)
}

func (c *coordinator) retire(l *liveGroup) {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.retired = true
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.live, l.key)
}

func (c *coordinator) stop() {
	c.mu.Lock()
	live := slices.Collect(maps.Values(c.live))
	c.mu.Unlock()
	for _, l := range live {
		l.mu.Lock()
		if !l.retired {
			c.retire(l)
		}
		l.mu.Unlock()
	}
}
