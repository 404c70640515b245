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
	"waybill/internal/text/units"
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
	if !f.From.IsZero() {
		parts = append(parts, "published from "+timeDetail(f.From))
	}
	if !f.To.IsZero() {
		parts = append(parts, "published before "+timeDetail(f.To))
	}
	// These come last because they alone can be long enough to be cut.
	if f.Version != "" {
		parts = append(parts, fmt.Sprintf("version %q", f.Version))
	}
	if f.Type != "" {
		parts = append(parts, fmt.Sprintf("type %q", f.Type))
	}
	if len(f.Key) > 0 {
		parts = append(parts, fmt.Sprintf("key %q", f.Key))
	}
	return cmp.Or(strings.Join(parts, ", "), "all")
}

// CorrectionDetail is the Detail of a redrive with another body. The body itself stays out of the action log.
func CorrectionDetail(f delivery.Filter, bodyBytes int) string {
	return fmt.Sprintf("%s, with a corrected body of %s", FilterDetail(delivery.Filter{Event: f.Event}), units.Plural(bodyBytes, "byte"))
}

// ClassDetail is the Detail of a pause or resume; it is empty for the whole subscription.
func ClassDetail(class ledger.Class) string {
	if class == ledger.NoClass {
		return ""
	}
	return "class " + class.String()
}

// ReplayDetail is the Detail of a replay.
func ReplayDetail(r delivery.Replay) string {
	detail := "from " + timeDetail(r.From)
	if !r.To.IsZero() {
		detail += " to " + timeDetail(r.To)
	}
	if len(r.Key) > 0 {
		detail += fmt.Sprintf(", key %q", r.Key)
	}
	return detail
}

func timeDetail(at time.Time) string {
	if !at.After(catalog.Earliest) {
		return "the earliest event"
	}
	return at.UTC().Format(time.RFC3339)
}
