package dashboard

import (
	"context"
	"net/http"
	"strconv"

	"waybill/internal/audit"
	"waybill/internal/broker"
)

// Each of redrive, discard and replay is a page that only counts, and a form on it that acts.
func init() {
	const section = "Subscriptions"
	register(
		Page{Path: "pause", Submit: switchDelivery(audit.Pause, (*broker.Namespace).Pause)},
		Page{Path: "resume", Submit: switchDelivery(audit.Resume, (*broker.Namespace).Resume)},
		Page{Path: "redrive", Template: "redrive.html", Section: section, Load: countRedrive, Submit: redrive},
		Page{Path: "discard", Template: "discard.html", Section: section, Load: countDiscard, Submit: discard},
		Page{Path: "replay", Template: "replay.html", Section: section, Load: countReplay, Submit: replay},
	)
}

func switchDelivery(verb audit.Verb, act func(*broker.Namespace, context.Context, string, broker.Class) error) func(*Visit) (any, error) {
	return func(v *Visit) (any, error) {
		name := v.Param("name")
		class, err := broker.ParseClass(v.Param("class"))
		if err != nil {
			return nil, err
		}
		err = act(v.NS, v.Ctx, name, class)
		return v.repaired(audit.Action{Verb: verb, Subscription: name, Detail: audit.ClassDetail(class)}, err)
	}
}

// confirmation is the page that stands before a redrive or a discard.
type confirmation struct {
	selection
	Admin bool
	Count int64
	// CountedAt is the engine's mark of the moment of counting.
	CountedAt uint64
	// Grew says that more records match than the operator last agreed to.
	Grew bool
}

func countRedrive(v *Visit) (any, error) {
	page := confirmation{selection: v.selection(), Admin: v.Admin()}
	filter, err := page.filter()
	if err != nil {
		return nil, err
	}
	page.Count, err = v.NS.Redrive(v.Ctx, page.Subscription, filter, true)
	return page, err
}

func redrive(v *Visit) (any, error) {
	chosen := v.selection()
	filter, err := chosen.filter()
	if err != nil {
		return nil, err
	}
	count, err := v.NS.Redrive(v.Ctx, chosen.Subscription, filter, false)
	return v.repaired(audit.Action{Verb: audit.Redrive, Subscription: chosen.Subscription, Detail: audit.FilterDetail(filter), Count: count}, err)
}

// discardFilter insists on a state, so that a link that has lost its query cannot mean everything.
func discardFilter(chosen selection) (broker.Filter, error) {
	if chosen.State != broker.Pending.String() && chosen.State != broker.DeadLettered.String() {
		return broker.Filter{}, invalid("say what to discard: the state pending or dead_lettered")
	}
	return chosen.filter()
}

func countDiscard(v *Visit) (any, error) { return discardConfirmation(v) }

func discardConfirmation(v *Visit) (confirmation, error) {
	page := confirmation{selection: v.selection(), Admin: v.Admin()}
	filter, err := discardFilter(page.selection)
	if err != nil {
		return page, err
	}
	if page.CountedAt, err = v.NS.Mark(); err != nil {
		return page, err
	}
	filter.Before = page.CountedAt
	page.Count, err = v.NS.Discard(v.Ctx, page.Subscription, filter, true)
	return page, err
}

// discard keeps to what the operator was shown, however long the page stood open. It leaves out
// what was published after the count, and asks again if the rest has grown all the same.
func discard(v *Visit) (any, error) {
	chosen := v.selection()
	filter, err := discardFilter(chosen)
	if err != nil {
		return nil, err
	}
	detail := audit.FilterDetail(filter)
	agreed, countErr := strconv.ParseInt(v.Param("count"), 10, 64)
	filter.Before, err = strconv.ParseUint(v.Param("counted_at"), 10, 64)
	if countErr != nil || err != nil {
		return nil, invalid("a discard must be confirmed on the page that counts it")
	}
	count, err := v.NS.Discard(v.Ctx, chosen.Subscription, filter, true)
	if err != nil {
		return nil, err
	}
	if count > agreed {
		page, err := discardConfirmation(v)
		page.Grew, v.status = true, http.StatusConflict
		return page, err
	}
	count, err = v.NS.Discard(v.Ctx, chosen.Subscription, filter, false)
	return v.repaired(audit.Action{Verb: audit.Discard, Subscription: chosen.Subscription, Detail: detail, Count: count}, err)
}

type replayPage struct {
	Subscription string
	Admin        bool
	// Typed is the starting point as the operator gave it; the rest is set once there is one.
	Typed, Problem string
	From           Moment
	Earliest       bool
	Count          int64
}

func countReplay(v *Visit) (any, error) {
	page := replayPage{Subscription: v.Param("name"), Admin: v.Admin(), Typed: v.field("from")}
	if _, err := v.NS.Subscription(page.Subscription); err != nil || page.Typed == "" {
		return page, err
	}
	from, err := v.startingPoint(page.Typed)
	if err != nil {
		page.Problem, err = v.formProblem(err)
		return page, err
	}
	page.From, page.Earliest = v.Moment(from), from.Equal(broker.Earliest)
	page.Count, err = v.NS.CountReplay(v.Ctx, page.Subscription, from)
	return page, err
}

func replay(v *Visit) (any, error) {
	name := v.Param("name")
	from, err := v.startingPoint(v.field("from"))
	if err != nil {
		return nil, err
	}
	count, err := v.NS.CountReplay(v.Ctx, name, from)
	if err != nil {
		return nil, err
	}
	if err := v.NS.Replay(v.Ctx, name, from); err != nil {
		return nil, err
	}
	return v.repaired(audit.Action{Verb: audit.Replay, Subscription: name, Detail: audit.ReplayDetail(from), Count: count}, nil)
}

// repaired records an action and returns to its subscription, where notice reports it.
func (v *Visit) repaired(a audit.Action, err error) (any, error) {
	// Repairs run in slices, so one that failed may still have changed some records.
	if err == nil || a.Count > 0 {
		v.Record(a)
	}
	return Redirect(link("subscription", "name", a.Subscription, "done", string(a.Verb), "count", strconv.FormatInt(a.Count, 10))), err
}

// notice words what the previous request did. The address holds only a verb and a number, so a
// link cannot put words of its own on the page.
func notice(v *Visit) string {
	count, _ := strconv.ParseUint(v.Param("count"), 10, 64)
	switch audit.Verb(v.Param("done")) {
	case audit.Create:
		return "Created."
	case audit.Pause:
		return "Paused. Events are still collected."
	case audit.Resume:
		return "Resumed."
	case audit.Redrive:
		return "Redrove " + plural(count, "dead letter") + "."
	case audit.Discard:
		return "Discarded " + plural(count, "record") + "."
	case audit.Replay:
		return "Replaying from a log of " + plural(count, "event") + "."
	}
	return ""
}
