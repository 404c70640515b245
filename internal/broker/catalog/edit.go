package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"waybill/internal/broker/commit"
	"waybill/internal/core/route"
)

// Edit is a put of one target's settings. All that takes time for each binding that stays as it
// was happens between two holds of the lock.
type Edit struct {
	// Read runs under the lock. It returns the target, or the zero one if there is none yet.
	Read func() Target
	// Change runs without the lock, and returns the bindings that the target is to have.
	Change func(bindings []route.Binding) ([]route.Binding, error)
	// Apply runs under the lock, if what Read saw is still so. If it is not, all three run again.
	Apply func(*Rebinding) error
	// KeepBindings has Change see none, and leaves them as they are.
	KeepBindings bool
}

var errOvertaken = errors.New("something was deleted during the edit")

// Edit takes the lock, and returns the target's bindings once the edit is durable.
func (c *Catalog) Edit(ctx context.Context, edit Edit) ([]route.Binding, error) {
	var stored *commit.Commit
	var plan *Rebinding
	c.editing.Lock()
	err := errOvertaken
	for errors.Is(err, errOvertaken) {
		stored, plan, err = c.tryEdit(&edit)
	}
	c.editing.Unlock()
	if err != nil {
		return nil, err
	}
	return plan.result, stored.Wait(ctx)
}

func (c *Catalog) tryEdit(edit *Edit) (*commit.Commit, *Rebinding, error) {
	var to Target
	var inheritances int
	was, err := commit.View(c.commits, func() (Snapshot, error) {
		to = edit.Read()
		if inheritances = to.inheritances(); to == (Target{}) || edit.KeepBindings {
			return Snapshot{}, nil
		}
		return c.Snapshot(to), nil
	})
	if err != nil {
		return nil, nil, err
	}
	wanted, err := edit.Change(was.Bindings())
	plan := &Rebinding{}
	if err == nil && !edit.KeepBindings {
		plan, err = planRebinding(was, wanted)
	}
	if err != nil {
		return nil, nil, err
	}
	stored, err := c.commits.Begin(func() error {
		// Other edits wait for this one, so only a deletion can have come between.
		lostSource := c.topicDeletedIn > was.revision && slices.ContainsFunc(was.list, func(b *binding) bool {
			return b.source.deletedIn.Load() > was.revision
		})
		if lostSource || to.deleted() || to.inheritances() != inheritances {
			return errOvertaken
		}
		return edit.Apply(plan)
	})
	return stored, plan, err
}

// Rebinding is the way from a target's bindings to those that an edit asks for.
type Rebinding struct {
	// set is nil if the bindings are not being edited.
	set            *bindingSet
	result         []route.Binding
	removed, added []*binding
	// encoded goes with added.
	encoded [][]byte
}

// planRebinding merges repeats, and keeps the rows of the bindings that stay in their order.
func planRebinding(was Snapshot, wanted []route.Binding) (*Rebinding, error) {
	if err := checkSize(len(wanted), 0); err != nil {
		return nil, err
	}
	old := make(map[string]*binding, len(was.list))
	for _, b := range was.list {
		if b.shownIn(was.revision) {
			encoded, _ := json.Marshal(&b.Binding) // it has been encoded before
			old[string(encoded)] = b
		}
	}
	plan, seen := &Rebinding{set: &bindingSet{}}, make(map[string]bool, len(wanted))
	var encodings [][]byte
	// staying goes with result, and has nil for a new binding.
	var staying []*binding
	var lastOrder uint64
	for i := range wanted {
		encoded, err := encodeBinding(&wanted[i])
		if err != nil {
			return nil, err
		}
		if seen[string(encoded)] {
			continue
		}
		seen[string(encoded)] = true
		b := old[string(encoded)]
		if b != nil && b.slot.Order > lastOrder {
			lastOrder = b.slot.Order
		} else {
			b = nil
		}
		plan.result, encodings, staying = append(plan.result, wanted[i]), append(encodings, encoded), append(staying, b)
	}

	stays := make(map[*binding]bool, len(staying))
	for i, order := range assignOrders(staying) {
		b := staying[i]
		if b == nil || b.slot.Order != order {
			compiled, err := CompileFilter(&plan.result[i])
			if err != nil {
				return nil, err
			}
			b = &binding{Binding: plan.result[i], filter: compiled, slot: route.Slot{Order: order}, bytes: len(encodings[i])}
			plan.added, plan.encoded = append(plan.added, b), append(plan.encoded, encodings[i])
		}
		stays[b] = true
		plan.set.add(b)
	}
	for _, b := range was.list {
		if !stays[b] && b.removedIn.Load() == 0 {
			plan.removed = append(plan.removed, b)
		}
	}
	return plan, nil
}

// assignOrders spreads the new bindings over the gaps between those that stay. Where a gap is too
// small, it numbers all the rest afresh.
func assignOrders(staying []*binding) []uint64 {
	orders := make([]uint64, 0, len(staying))
	var last uint64
	for len(orders) < len(staying) {
		rest := staying[len(orders):]
		run, step := slices.IndexFunc(rest, func(b *binding) bool { return b != nil }), uint64(math.MaxUint64)
		if run >= 0 {
			step = (rest[run].slot.Order - last) / uint64(run+1)
		}
		if run < 0 || step == 0 {
			run, step = len(rest), orderGap
		}
		for range run {
			last += step
			orders = append(orders, last)
		}
		if run < len(rest) {
			last = rest[run].slot.Order
			orders = append(orders, last)
		}
	}
	return orders
}

func (r *Rebinding) changes() bool { return len(r.added)+len(r.removed) > 0 }

// checkRebinding does all that can fail. has is the target's present bindings, and self is as in sourceOf.
func (c *Catalog) checkRebinding(r *Rebinding, has *bindingSet, settingsBytes int, self *TopicEntry) (err error) {
	for _, b := range r.added {
		if b.source, err = c.sourceOf(&b.Binding, self); err != nil {
			return err
		}
	}
	if r.set != nil {
		has = r.set
	}
	return checkSize(has.count, settingsBytes+has.bytes)
}

func (c *Catalog) rebind(to Target, r *Rebinding) {
	if !r.changes() {
		return
	}
	// A new binding may take the key of an old one, so those go first.
	for _, b := range r.removed {
		c.detach(b)
	}
	for i, b := range r.added {
		b.target, b.slot.Group = to, to.id()
		c.attach(b)
		c.commits.Set(b.key(), b.row(r.encoded[i]))
	}
	*to.bindings() = *r.set
	c.deleteUnusedSources(r.removed)
}
