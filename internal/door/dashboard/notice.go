package dashboard

import (
	"strconv"

	"waybill/internal/admin/audit"
	"waybill/internal/text/units"
)

// notice words what the previous request did. The address holds only a verb and a number, so a
// link cannot put words of its own on the page.
func notice(v *Visit) string {
	count, _ := strconv.ParseUint(v.Param("count"), 10, 64)
	switch verb := audit.Verb(v.Param("done")); verb {
	case audit.Create:
		return "Created."
	case audit.Update:
		return "Saved."
	case audit.Delete:
		return "Deleted."
	case audit.Publish:
		return "Published."
	case audit.Reset:
		return "The offsets are reset."
	case audit.Pause, audit.Resume:
		return v.pauseNotice(verb)
	case audit.Redrive:
		return "Redrove " + units.Plural(count, "dead letter") + "."
	case audit.Discard:
		return "Discarded " + units.Plural(count, "record") + "."
	case audit.Replay:
		return "Replaying from a log of " + units.Plural(count, "event") + "."
	}
	return ""
}

// pauseNotice reads as a statement about the present, so it goes once someone has undone the action.
func (v *Visit) pauseNotice(verb audit.Verb) string {
	if v.NS == nil {
		return ""
	}
	switch stats, err := v.NS.Subscriptions.Stats(v.Param("name")); {
	case err != nil:
	case verb == audit.Pause && !stats.PausedAt.IsZero():
		return "Paused. Events are still collected."
	case verb == audit.Pause && len(stats.PausedClasses) > 0:
		return "The class is paused. Other deliveries go on."
	case verb == audit.Resume && stats.PausedAt.IsZero():
		return "Resumed."
	}
	return ""
}
