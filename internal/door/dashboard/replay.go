package dashboard

import (
	"cmp"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
)

type replayPage struct {
	question
	// Typed is what the operator gave; the rest is set once that has been counted.
	Typed    selection
	Problem  string
	From, To Moment
	Earliest bool
}

func readReplay(v *Visit, typed selection) (r delivery.Replay, err error) {
	if r.Key = parseKey(typed.Key); r.Key != nil {
		typed.From = cmp.Or(typed.From, client.Earliest)
	} else if typed.From == "" {
		return r, errNoStart
	}
	r.From, r.To, err = typed.period(v.Now)
	return r, cmp.Or(err, admin.MayReplay(v.NS.whole, v.User, v.Param("name")))
}

func countReplay(v *Visit) (any, error) {
	page := replayPage{question: v.question(), Typed: v.selection()}
	if _, err := v.NS.Subscriptions.Settings(page.Typed.Subscription); err != nil || !v.request.Form.Has("from") {
		return page, err
	}
	r, err := readReplay(v, page.Typed)
	if err == nil {
		page.Count, err = v.operator().Replay(v.Ctx, page.Typed.Subscription, r, admin.Terms{DryRun: true})
	}
	if err != nil {
		page.Problem, err = v.formProblem(err)
		return page, err
	}
	page.From, page.To, page.Earliest = v.Moment(r.From), v.Moment(r.To), r.From.Equal(catalog.Earliest)
	return page, nil
}

func replay(v *Visit, terms admin.Terms) (Redirect, error) {
	r, err := readReplay(v, v.selection())
	if err != nil {
		return "", err
	}
	// The count of a busy topic never holds still, so the page that asks again offers this.
	if v.Param("and_later") != "" {
		terms.Expect = nil
	}
	count, err := v.operator().Replay(v.Ctx, v.Param("name"), r, terms)
	return v.done(audit.Replay, count), err
}
