// Package lists has what the standard slices lacks.
package lists

// Map converts each item. The result is never nil, so in JSON it is always a list.
func Map[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i := range from {
		to[i] = convert(from[i])
	}
	return to
}

// Filter returns a new list of the items to keep.
func Filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
