package audit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
)

// FilterDetail is the Detail of a redrive or discard.
func FilterDetail(f delivery.Filter) string {
	parts := lists.Map(f.States, func(state ledger.State) string { return "state " + state.String() })
	if f.Class != ledger.NoClass {
		parts = append(parts, ClassDetail(f.Class))
	}
	if f.Event != nil {
		parts = append(parts, "event "+f.Event.String())
	}
	if f.OlderThan > 0 {
		parts = append(parts, "older than "+f.OlderThan.String())
	}
	if f.NewerThan > 0 {
		parts = append(parts, "newer than "+f.NewerThan.String())
	}
	// The key comes last because it alone can be long enough to be cut.
	if len(f.Key) > 0 {
		parts = append(parts, fmt.Sprintf("key %q", f.Key))
	}
	return cmp.Or(strings.Join(parts, ", "), "all")
}

// ClassDetail is the Detail of a pause or resume; it is empty for the whole subscription.
func ClassDetail(class ledger.Class) string {
	if class == ledger.NoClass {
		return ""
	}
	return "class " + class.String()
}

// ReplayDetail is the Detail of a replay.
func ReplayDetail(from time.Time) string {
	if !from.After(catalog.Earliest) {
		return "from the earliest event"
	}
	return "from " + from.UTC().Format(time.RFC3339)
}
