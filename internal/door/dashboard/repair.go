package dashboard

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

func switchDelivery(verb audit.Verb, act func(admin.Operator, context.Context, string, string) error) func(*Visit) (any, error) {
	return func(v *Visit) (any, error) {
		return v.done(verb, 0), act(v.operator(), v.Ctx, v.Param("name"), v.Param("class"))
	}
}

var errUnconfirmed = errs.Invalid("this must be confirmed on the page that shows what it will do")

// confirmed keeps an action to the count that the operator was shown, however long the page stood
// open. If there is more by now, it asks again.
func confirmed(act func(*Visit, admin.Terms) (Redirect, error), ask func(*Visit) (any, error)) func(*Visit) (any, error) {
	return func(v *Visit) (any, error) {
		shown, err := strconv.ParseInt(v.Param("count"), 10, 64)
		if err != nil {
			return nil, errUnconfirmed
		}
		result, err := act(v, admin.Terms{Expect: &shown})
		if errors.Is(err, errs.ErrMoreThanExpected) {
			v.status = http.StatusConflict
			return ask(v)
		}
		return result, err
	}
}

// question is what every page that asks first shows.
type question struct {
	Admin bool
	Count int64
	// Grew says that the count is higher than the one that the operator last agreed to.
	Grew bool
}

func (v *Visit) question() question {
	return question{Admin: v.Admin(), Grew: v.status == http.StatusConflict}
}

// repair is a redrive or a discard. Both leave out what was published after the count.
type repair struct{ verb audit.Verb }

type repairPage struct {
	question
	selection
	// CountedAt is the engine's mark of the moment of counting.
	CountedAt uint64
}

// filter insists on a state for a discard, so that a link that has lost its query cannot mean everything.
func (r repair) filter(v *Visit, chosen selection) (delivery.Filter, error) {
	if r.verb == audit.Discard && chosen.State != ledger.Pending.String() && chosen.State != ledger.DeadLettered.String() {
		return delivery.Filter{}, errs.Invalid("say what to discard: the state pending or dead_lettered")
	}
	return chosen.filter(v.Now)
}

func (r repair) count(v *Visit) (any, error) {
	page := repairPage{question: v.question(), selection: v.selection().fixed(v.Now)}
	filter, err := r.filter(v, page.selection)
	if err != nil {
		return nil, err
	}
	found, err := v.operator().Repair(v.Ctx, r.verb, page.Subscription, filter, admin.Terms{DryRun: true})
	page.Count, page.CountedAt = found.Count, found.Mark
	return page, err
}

func (r repair) act(v *Visit, terms admin.Terms) (Redirect, error) {
	filter, err := r.filter(v, v.selection())
	if err != nil {
		return "", err
	}
	if terms.Mark, err = strconv.ParseUint(v.Param("counted_at"), 10, 64); err != nil && filter.Event == nil {
		return "", errUnconfirmed
	}
	changed, err := v.operator().Repair(v.Ctx, r.verb, v.Param("name"), filter, terms)
	return v.done(r.verb, changed.Count), err
}

// done returns to the subscription, where notice reports the action.
func (v *Visit) done(verb audit.Verb, count int64) Redirect {
	return Redirect(link("subscription", "name", v.Param("name"), "done", string(verb), "count", strconv.FormatInt(count, 10)))
}
