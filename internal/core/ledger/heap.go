package ledger

// heap is a four-way min-heap of records. Each record knows its place, so any can be removed.
type heap struct {
	items []heapItem
	// slot is the index in Record.slots that this heap keeps up to date.
	slot int
}

type heapItem struct {
	key    uint64
	record *Record
}

const heapFanout = 4

func (h *heap) len() int { return len(h.items) }

// top returns the record with the lowest key, or nil.
func (h *heap) top() *Record {
	if len(h.items) == 0 {
		return nil
	}
	return h.items[0].record
}

func (h *heap) topKey() uint64 { return h.items[0].key }

// dueBy returns the top record if its key, a time, is at or before t.
func (h *heap) dueBy(t int64) *Record {
	if len(h.items) == 0 || int64(h.topKey()) > t {
		return nil
	}
	return h.top()
}

func (h *heap) push(key uint64, r *Record) {
	h.items = append(h.items, heapItem{})
	h.up(len(h.items)-1, heapItem{key, r})
}

func (h *heap) remove(r *Record) {
	i, last := int(r.slots[h.slot]), len(h.items)-1
	moved := h.items[last]
	h.items[last] = heapItem{}
	h.items = h.items[:last]
	switch {
	case i == last:
	case i > 0 && moved.key < h.items[(i-1)/heapFanout].key:
		h.up(i, moved)
	default:
		h.down(i, moved)
	}
	if cap(h.items) > 4*PageRecords && last < cap(h.items)/8 {
		h.items = append(make([]heapItem, 0, 2*last), h.items...) // a drained backlog gives its memory back
	}
}

func (h *heap) set(i int, item heapItem) {
	h.items[i] = item
	item.record.slots[h.slot] = int32(i)
}

func (h *heap) up(i int, item heapItem) {
	for i > 0 {
		parent := (i - 1) / heapFanout
		if h.items[parent].key <= item.key {
			break
		}
		h.set(i, h.items[parent])
		i = parent
	}
	h.set(i, item)
}

func (h *heap) down(i int, item heapItem) {
	for {
		least, key := i, item.key
		for c := i*heapFanout + 1; c <= i*heapFanout+heapFanout && c < len(h.items); c++ {
			if h.items[c].key < key {
				least, key = c, h.items[c].key
			}
		}
		if least == i {
			break
		}
		h.set(i, h.items[least])
		i = least
	}
	h.set(i, item)
}
