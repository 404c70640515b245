package route

// Slot is a binding's place in a table. Its owner keeps it, at one address, from Add until Remove.
type Slot struct {
	// Group and then Order rank the bindings of a Hash topic, which decides who gets which keys.
	// No two may rank alike. A binding that ranks last takes keys only for itself.
	Group uint32
	Order uint64

	index int
}

// bag is items in no order, any of which can be removed in constant time.
type bag[T any] struct {
	items []T
	slots []*Slot
}

func (b *bag[T]) add(item T, slot *Slot) {
	slot.index = len(b.items)
	b.items, b.slots = append(b.items, item), append(b.slots, slot)
}

func (b *bag[T]) remove(slot *Slot) {
	var none T
	i, last := slot.index, len(b.items)-1
	b.items[i], b.slots[i] = b.items[last], b.slots[last]
	b.slots[i].index = i
	b.items[last], b.slots[last] = none, nil
	b.items, b.slots = b.items[:last], b.slots[:last]
}
