package catalog

import (
	"context"
	"slices"
	"sync/atomic"

	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/core/filter"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// binding joins a source topic to a target. Only its slot's index and removedIn change once it is
// attached, so it may be read without the lock.
type binding struct {
	route.Binding
	source *TopicEntry
	target Target
	// filter is nil for most.
	filter filter.Filter
	// slot has the target's id, and the binding's place among the target's bindings.
	slot  route.Slot
	bytes int
	// removedIn is the catalog's revision at which it was detached, or zero.
	removedIn atomic.Uint64
}

// orderGap is left between a target's bindings, so that a put can insert one and rewrite no others.
const orderGap = 1 << 20

// shownIn reports whether a binding that was attached by a revision still counted then.
func (b *binding) shownIn(revision uint64) bool {
	gone := func(in uint64) bool { return in != 0 && in <= revision }
	return !gone(b.removedIn.Load()) && !gone(b.source.deletedIn.Load())
}

// bindingName is what a client names a binding by, when it removes one.
type bindingName struct{ topic, pattern, tag string }

func nameOf(b *route.Binding) bindingName { return bindingName{b.Topic, b.Pattern, b.Tag} }

// bindingSet is the bindings of one target.
type bindingSet struct {
	// list is in order, and may hold detached bindings. It is appended to or replaced, never changed in
	// place, which is what makes a Snapshot free.
	list         []*binding
	named        map[bindingName][]*binding
	count, bytes int
}

func (s *bindingSet) add(b *binding) {
	if s.named == nil {
		s.named = map[bindingName][]*binding{}
	}
	name := nameOf(&b.Binding)
	s.list, s.named[name] = append(s.list, b), append(s.named[name], b)
	s.count, s.bytes = s.count+1, s.bytes+b.bytes
}

// remove takes a detached binding.
func (s *bindingSet) remove(b *binding) {
	name := nameOf(&b.Binding)
	if s.named[name] = slices.DeleteFunc(s.named[name], func(other *binding) bool { return other == b }); len(s.named[name]) == 0 {
		delete(s.named, name)
	}
	s.count, s.bytes = s.count-1, s.bytes-b.bytes
	if len(s.list) > 2*s.count {
		s.list = slices.DeleteFunc(slices.Clone(s.list), func(b *binding) bool { return b.removedIn.Load() != 0 })
	}
}

func (s *bindingSet) nextOrder() uint64 {
	if len(s.list) == 0 {
		return orderGap
	}
	return s.list[len(s.list)-1].slot.Order + orderGap
}

// Snapshot is a target's bindings as of one moment. Taking it costs nothing, and reading it needs no lock.
type Snapshot struct {
	list     []*binding
	revision uint64
}

// Snapshot returns a target's bindings.
func (c *Catalog) Snapshot(of Target) Snapshot { return Snapshot{of.bindings().list, c.revision} }

// Bindings lists them in order.
func (s Snapshot) Bindings() (shown []route.Binding) {
	for i, b := range s.list {
		if b.shownIn(s.revision) {
			shown = append(slices.Grow(shown, len(s.list)-i), b.Binding)
		}
	}
	return shown
}

// attach has a binding's source route by it. Storing it, and adding it to its target's set, is the caller's job.
func (c *Catalog) attach(b *binding) {
	t, leads := b.source, edge{Target: b.target}
	if b.filter != nil {
		leads.filtered = b
		c.filters++
	}
	if t.bound == nil {
		t.bound, t.targets = map[*binding]struct{}{}, map[uint32]int{}
	}
	t.bound[b] = struct{}{}
	t.targets[b.slot.Group]++
	if b.target.taps() {
		t.routes().AddTap(leads, &b.slot)
	} else {
		t.routes().Add(b.Binding, leads, &b.slot)
	}
}

// detach undoes attach, and deletes the binding's row. It does nothing the second time.
func (c *Catalog) detach(b *binding) {
	if !b.removedIn.CompareAndSwap(0, c.revision+1) {
		return
	}
	if c.revision++; b.filter != nil {
		c.filters--
	}
	t := b.source
	delete(t.bound, b)
	if t.targets[b.slot.Group]--; t.targets[b.slot.Group] == 0 {
		delete(t.targets, b.slot.Group)
	}
	if b.target.taps() {
		t.routes().RemoveTap(&b.slot)
	} else {
		t.routes().Remove(b.Binding, &b.slot)
	}
	c.commits.Set(b.key(), nil)
}

// deleteUnusedSources applies AutoDelete to the sources of detached bindings.
func (c *Catalog) deleteUnusedSources(detached []*binding) {
	for _, b := range detached {
		if t := b.source; t.AutoDelete && !t.Deleted && len(t.bound) == 0 {
			c.deleteTopic(t)
		}
	}
}

// unbindAll is for a target that has been deleted.
func (c *Catalog) unbindAll(to Target) {
	set := to.bindings()
	attached := slices.DeleteFunc(slices.Clone(set.list), func(b *binding) bool { return b.removedIn.Load() != 0 })
	*set = bindingSet{}
	for _, b := range attached {
		c.detach(b)
	}
	c.deleteUnusedSources(attached)
}

// BindingChange adds or removes one binding, at a cost that does not depend on how many there are.
// Bindings count as the same if they have one topic, pattern and tag, and take the same types.
type BindingChange struct {
	route.Binding
	Unbind bool
	// Allow, if set, can refuse a change that would do something. It runs under the namespace's lock.
	Allow func(Target) error
	// Then, if set, follows a change that was not refused, under the same hold of the lock.
	Then func(changed bool)
}

// ChangeBinding takes the lock, and applies a change to the target that find returns under it.
// It reports, once that is durable, whether anything changed.
func (c *Catalog) ChangeBinding(ctx context.Context, change BindingChange, find func() (Target, error)) (changed bool, _ error) {
	compiled, err := CompileFilter(&change.Binding)
	if err != nil {
		return false, err
	}
	c.editing.Lock()
	stored, err := c.commits.Begin(func() error {
		to, err := find()
		if err == nil {
			changed, err = c.changeBinding(to, &change, compiled)
		}
		if err == nil && change.Then != nil {
			change.Then(changed)
		}
		return err
	})
	c.editing.Unlock()
	if err != nil {
		return false, err
	}
	return changed, stored.Wait(ctx)
}

func (c *Catalog) changeBinding(to Target, change *BindingChange, compiled filter.Filter) (changed bool, _ error) {
	set := to.bindings()
	same := slices.DeleteFunc(slices.Clone(set.named[nameOf(&change.Binding)]), func(b *binding) bool {
		return b.source.Deleted || b.Pattern == "" && b.Exact != change.Exact
	})
	if change.Unbind != (len(same) > 0) {
		return false, nil
	}
	if change.Allow != nil {
		if err := change.Allow(to); err != nil {
			return false, err
		}
	}
	if !change.Unbind {
		if err := c.bind(to, change.Binding, compiled); err != nil {
			return false, err
		}
	}
	for _, b := range same {
		c.detach(b)
		set.remove(b)
	}
	if s := to.Subscription; s != nil {
		// This is not announced, because nobody who waits for changes reads bindings.
		s.UpdatedAt = commit.TimeOf(c.commits.Now)
		c.commits.Set(to.row())
	}
	c.deleteUnusedSources(same)
	return true, nil
}

func (c *Catalog) bind(to Target, wanted route.Binding, compiled filter.Filter) error {
	set := to.bindings()
	encoded, err := encodeBinding(&wanted)
	if err != nil {
		return err
	}
	source, err := c.sourceOf(&wanted, nil)
	if err != nil {
		return err
	}
	_, settings := to.row()
	if err := checkSize(set.count+1, len(settings)+set.bytes+len(encoded)); err != nil {
		return err
	}
	b := &binding{Binding: wanted, filter: compiled, source: source, target: to, slot: route.Slot{Group: to.id(), Order: set.nextOrder()}, bytes: len(encoded)}
	c.attach(b)
	set.add(b)
	c.commits.Set(b.key(), b.row(encoded))
	return nil
}

// sourceOf finds a binding's topic, and checks that the binding suits it. self, if set, is the
// topic that is being put, which may not be in the catalog yet.
func (c *Catalog) sourceOf(b *route.Binding, self *TopicEntry) (t *TopicEntry, err error) {
	if t = self; self == nil || b.Topic != self.Name {
		if t, err = c.Topic(b.Topic); err != nil {
			return nil, err
		}
	}
	if err := t.Routing.Check(*b); err != nil {
		return nil, errs.Invalid("binding to %q: %v", b.Topic, err)
	}
	return t, nil
}

func checkSize(bindings, bytes int) error {
	switch {
	case bindings > MaxBindings:
		return event.TooLarge("bindings", bindings, MaxBindings)
	case bytes > MaxSettingsBytes:
		return event.TooLarge("bytes of settings", bytes, MaxSettingsBytes)
	}
	return nil
}

// RemoveDeadBindings takes the lock, and clears away the bindings to deleted topics a slice at a time.
// They stopped counting when their topic was deleted.
func (c *Catalog) RemoveDeadBindings() error {
	for {
		more, err := commit.View(c.commits, func() (bool, error) { return len(c.deadSources) > 0, nil })
		if more {
			_, err = c.commits.Begin(func() error { c.removeSomeDeadBindings(); return nil })
		}
		if err != nil || !more {
			return err
		}
	}
}

func (c *Catalog) removeSomeDeadBindings() {
	left := 512
	for t := range c.deadSources {
		for b := range t.bound {
			c.detach(b)
			b.target.bindings().remove(b)
			if left--; left == 0 {
				return
			}
		}
		delete(c.deadSources, t)
	}
}
