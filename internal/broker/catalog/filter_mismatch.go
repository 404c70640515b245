package catalog

import (
	"waybill/internal/core/filter"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// FilterMismatch says why a binding's filter keeps an event out, and is empty if it does not.
// It compiles the filter, so it is for explaining one event and not for routing.
func FilterMismatch(b route.Binding, e *event.Event) string {
	if b.SNS != nil && b.SNS.Pending {
		return "its endpoint has not confirmed the SNS subscription"
	}
	compiled := storedFilter(&b)
	if compiled == nil {
		return ""
	}
	switch passes, err := compiled.Match(&filter.Input{Event: e}); {
	case err != nil:
		return "its binding's filter fails on this event: " + err.Error()
	case !passes:
		return "the event does not pass its binding's filter"
	}
	return ""
}
