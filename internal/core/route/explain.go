package route

import (
	"fmt"
	"slices"

	"waybill/internal/event"
)

// Mismatch says why a binding to a topic of this kind does not take an event, and is empty if it
// does. It is always empty for Hash, where that depends on the topic's other bindings.
func (k Kind) Mismatch(b Binding, e *event.Event) string {
	table := NewTable[bool](k)
	if table.Add(b, true, new(Slot)); k == Hash || len(table.Match(nil, e, 0)) > 0 {
		return ""
	}
	switch {
	case k == Headers:
		return b.headerMismatch(e)
	case b.Pattern == "":
		return fmt.Sprintf("it takes only events with no type, and this has the type %q", e.Type)
	case e.Type == "":
		return fmt.Sprintf("the event has no type to match %q", b.Pattern)
	case k == Direct:
		return fmt.Sprintf("the type %q is not %q", e.Type, b.Pattern)
	}
	return fmt.Sprintf("the type %q does not match the pattern %q", e.Type, b.Pattern)
}

func (b *Binding) headerMismatch(e *event.Event) string {
	if b.MatchAny {
		return "none of its conditions on headers holds"
	}
	for _, want := range b.Headers {
		if slices.ContainsFunc(e.Headers, func(h event.Header) bool { return e.SameHeader(h.Name, want.Name) && want.takes(h) }) {
			continue
		}
		switch value, found := e.Header(want.Name); {
		case !found:
			return fmt.Sprintf("the event has no header %q", want.Name)
		case string(value) == string(want.Value):
			return fmt.Sprintf("the header %q is not of the type %s", want.Name, want.Type)
		default:
			return fmt.Sprintf("the header %q is %.80q, not %.80q", want.Name, value, want.Value)
		}
	}
	return ""
}
