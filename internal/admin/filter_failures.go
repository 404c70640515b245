package admin

import (
	"fmt"
	"maps"
	"slices"

	"waybill/internal/core/route"
	"waybill/internal/text/units"
)

// FilterWarnings has a sentence for each reason for which a binding's filter has failed.
func FilterWarnings(failures map[string]int64) (sentences []string) {
	for _, reason := range slices.Sorted(maps.Keys(failures)) {
		sentences = append(sentences, fmt.Sprintf("bindings: a filter has failed on %s since the server started, and so did not match: %s",
			units.Plural(failures[reason], "event"), reason))
	}
	return sentences
}

// LostFilterWarnings names the topics that were bound to only through filters, and now are without one.
// A client that knows nothing of filters does that by changing a pattern.
func LostFilterWarnings(before, after []route.Binding) []string {
	screened := map[string]bool{}
	for _, b := range before {
		soFar, known := screened[b.Topic]
		screened[b.Topic] = b.Filter != "" && (soFar || !known)
	}
	var w warnings
	for _, b := range after {
		w.addIf(b.Filter == "" && screened[b.Topic], "bindings: events from %q had to pass a filter, and now a binding takes them with none", b.Topic)
	}
	return w
}
