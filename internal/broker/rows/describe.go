package rows

import "slices"

// KindsIn names the kinds of row that can lie in a range of keys.
func KindsIn(from, to Key) (names []string) {
	for kind, about := range kinds {
		if string(kind.All()) < string(to) && string(from) < string(kind.All().End()) {
			names = append(names, about.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
