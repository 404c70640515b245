package admin

import (
	"fmt"
	"maps"
	"slices"

	"waybill/internal/broker/delivery"
	"waybill/internal/text/units"
)

// FilterWarnings has a sentence for each reason for which a binding's filter has failed.
func FilterWarnings(s *delivery.Stats) (sentences []string) {
	for _, reason := range slices.Sorted(maps.Keys(s.FilterFailures)) {
		sentences = append(sentences, fmt.Sprintf("bindings: a filter has failed on %s since the server started, and so did not match: %s",
			units.Plural(s.FilterFailures[reason], "event"), reason))
	}
	return sentences
}
