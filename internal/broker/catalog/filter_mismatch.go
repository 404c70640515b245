package catalog

import (
	"fmt"

	"waybill/internal/core/filter"
	"waybill/internal/core/route"
)

// FilterMismatch says why a binding's filter does not let an event through, and is empty if it does or
// there is none. It compiles the filter, so the lock must not be held.
func FilterMismatch(b *route.Binding, in *filter.Input) string {
	compiled := storedFilter(b)
	if compiled == nil {
		return ""
	}
	name := "its binding's filter"
	if b.Filter != "" && b.SNS == nil {
		name += fmt.Sprintf(" (%.200s)", b.Filter)
	}
	switch passes, err := compiled.Match(in); {
	case err != nil:
		return fmt.Sprintf("%s fails on the event, and so does not match: %v", name, err)
	case passes:
		return ""
	case b.SNS != nil && b.SNS.Pending:
		return "its SNS subscription has not been confirmed"
	}
	return "the event does not pass " + name
}
