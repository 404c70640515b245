package ledger

import "waybill/internal/core/keyindex"

// filters spare most new keys a look-up. The first begins with the first parked page. After a restart,
// or when it has become too full, the owner fills another from its key index.
type filters struct {
	// filter has seen the key of every parked record, and filling those that were parked since it was set.
	filter, filling *keyindex.Filter
}

func (f *filters) addToFilters(hash uint64) {
	for _, filter := range [...]*keyindex.Filter{f.filter, f.filling} {
		if filter != nil {
			filter.Add(keyindex.PrefixOf(hash))
		}
	}
}

func (f *filters) filterRecords() int { return (f.filter.Bytes() + f.filling.Bytes()) / recordBytes }

// FilterRoom is how many bytes a new filter may take. A small share is better spent on records.
func (w *Window) FilterRoom() int {
	return max(0, w.pool.share(w.charged)-sliceRecords) / 3 * recordBytes
}

// WantsFilter reports whether a new filter would spare look-ups.
func (w *Window) WantsFilter() bool {
	f := &w.ledger.keys.filters
	return f.filling == nil && (f.filter == nil || f.filter.Overfull())
}

// BeginFilter has keys added to a new filter as they are parked. The owner adds those that are parked
// already, only while it is reading, and then calls EndFilter. Nil gives up the one that was begun.
func (w *Window) BeginFilter(filling *keyindex.Filter) { w.ledger.keys.filling = filling }

// EndFilter puts the new filter to use.
func (w *Window) EndFilter() { w.ledger.keys.filters = filters{filter: w.ledger.keys.filling} }

// beginFirstFilter is called before a page is parked.
func (w *Window) beginFirstFilter() {
	if l := w.ledger; !w.HasParked() && l.policy.Ordered {
		l.keys.filter = keyindex.NewFilter(2*w.resident, w.FilterRoom())
	}
}

func (w *Window) dropFilterIfUseless() {
	if l := w.ledger; l.keys.filter != nil && (!w.HasParked() || !l.policy.Ordered || l.keys.filterRecords() > w.pool.share(w.charged)) {
		l.keys.filter = nil
	}
}
