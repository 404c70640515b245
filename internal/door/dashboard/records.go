package dashboard

import (
	"cmp"
	"strconv"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

const (
	pageRows = 50
	// searchBudget is how long a page goes on looking for rare matches before it offers to continue.
	searchBudget = 200 * time.Millisecond
)

func searchDeadline() time.Time { return time.Now().Add(searchBudget) }

// recordList is what the template "records" shows.
type recordList struct {
	Rows  []recordRow
	Admin bool
}

type recordRow struct {
	delivery.Record
	Due, NextAttempt, Ended Moment
	// Failure is the latest failed attempt, if there is one.
	Failure *ledger.Attempt
	// KeyLink leads to the other events of its key.
	KeyLink string
	// Managed is set if the user may repair it.
	Managed bool
}

func (v *Visit) recordRow(r delivery.Record) recordRow {
	r = admin.RecordFor(v.NS.whole, v.User, r)
	return recordRow{r, v.Moment(r.DueAt), v.Moment(r.NextAttemptAt), v.Moment(r.EndedAt), admin.LastFailure(&r), v.recordKeyLink(r), v.User.May(auth.Admin, auth.Subscription, r.Subscription)}
}

// recordKeyLink leads to the subscription's own records where it orders by something other than the event's key.
func (v *Visit) recordKeyLink(r delivery.Record) string {
	if s, err := v.NS.Subscriptions.Settings(r.Subscription); err == nil && cmp.Or(s.OrderBy, event.FieldKey) != event.FieldKey {
		return selection{Subscription: r.Subscription, Key: typedKey(r.Key)}.Link("records")
	}
	return keyLink(r.Key)
}

func (r recordRow) Dead() bool      { return r.State == ledger.DeadLettered && !r.Forwarded }
func (r recordRow) IsPending() bool { return r.State == ledger.Pending }

// Label is the state for a person, and Level how loudly to say it.
func (r recordRow) Label() string {
	switch {
	case r.Forwarded:
		return "Forwarded"
	case r.WaitingOn == ledger.OnInFlight:
		return "In flight"
	}
	return stateLabels[r.State]
}

func (r recordRow) Level() admin.Level {
	switch {
	case r.Dead():
		return admin.Critical
	case r.State == ledger.Delivered:
		return admin.OK
	case r.IsPending() && r.ErrorClass != ledger.NoClass:
		return admin.Warning
	}
	return admin.Info
}

var stateLabels = []string{
	ledger.Pending: "Pending", ledger.Delivered: "Delivered", ledger.DeadLettered: "Dead letter", ledger.Discarded: "Discarded",
}

// records asks the engine, whose pages may be short, until it has enough or the deadline passes.
func (v *Visit) records(subscription string, f delivery.Filter, cursor uint64, limit int, deadline time.Time) (list recordList, next uint64, err error) {
	list.Admin, f.Deadline = v.Admin(), deadline
	for ; len(list.Rows) < limit; cursor = next {
		var found []delivery.Record
		if found, next, err = v.NS.Records.List(v.Ctx, subscription, f, cursor, limit-len(list.Rows)); err != nil {
			return list, 0, err
		}
		for _, r := range found {
			list.Rows = append(list.Rows, v.recordRow(r))
		}
		if next == 0 || time.Now().After(deadline) {
			break
		}
	}
	return list, next, nil
}

func parseEventID(text string) (event.ID, error) {
	id, err := event.ParseID(text)
	if err != nil {
		return id, errs.Invalid("%q is %v", shortText([]byte(text)), err)
	}
	return id, nil
}

type option struct{ Value, Label string }

type recordsPage struct {
	selection
	List    recordList
	Pager   pager
	Problem string
	States  []option
	Classes []string
}

func loadRecords(v *Visit) (any, error) {
	page := recordsPage{selection: v.selection()}
	if _, err := v.NS.Subscriptions.Settings(page.Subscription); err != nil {
		return nil, err
	}
	for state, label := range stateLabels {
		page.States = append(page.States, option{ledger.State(state).String(), label})
	}
	for c := ledger.NoClass + 1; c < ledger.NumClasses; c++ {
		page.Classes = append(page.Classes, c.String())
	}
	var err error
	page.Problem, err = v.formProblem(page.read(v))
	return page, err
}

func (p *recordsPage) read(v *Visit) error {
	filter, err := p.filter(v.Now)
	if err != nil {
		return err
	}
	cursor, err := strconv.ParseUint(cmp.Or(v.Param("cursor"), "0"), 10, 64)
	if err != nil {
		return errBadCursor
	}
	if p.List, cursor, err = v.records(p.Subscription, filter, cursor, pageRows, searchDeadline()); err != nil {
		return err
	}
	next := ""
	if cursor != 0 {
		next = strconv.FormatUint(cursor, 10)
	}
	p.Pager = v.pager(p.fixed(v.Now).Link("records"), next, false)
	return nil
}
