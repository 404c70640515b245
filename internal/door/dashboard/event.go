package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

// A page shows this much of a body; the download has all of it.
const (
	maxShownText   = 64 << 10
	maxShownBinary = 2 << 10
)

// protocolNames lacks event.Server, which is no door.
var protocolNames = map[event.Protocol]string{event.HTTP: "HTTP", event.AMQP: "AMQP", event.Kafka: "Kafka", event.SQS: "SQS", event.SNS: "SNS"}

type eventPage struct {
	ID    event.ID
	Admin bool
	// Event is nil once retention has removed it; its records may outlive it.
	Event     *event.Event
	Topic     string
	Origin    string
	Published Moment
	Body      shownBody
	Timeline  timeline
	// Unmatched are bound to the event's topic and have no record of it, and Unbound are not bound to it.
	Unmatched, Unbound []admin.Absence
	MoreAbsent         int
	// Deleted are the deletions of subscriptions since it was published.
	Deleted []actionRow
}

type shownBody struct {
	Text string
	// Note says how Text differs from the bytes.
	Note string
	Size int64
}

func loadEvent(v *Visit) (any, error) {
	id, err := parseEventID(v.Param("id"))
	if err != nil {
		return nil, err
	}
	records, err := v.NS.Records.Trace(v.Ctx, id)
	if err != nil {
		return nil, err
	}
	page := eventPage{ID: id, Admin: v.Admin()}
	e, topic, err := v.NS.Logs.Event(v.Ctx, id)
	switch {
	case err == nil:
		page.Event, page.Topic, page.Origin = e, topic, protocolNames[e.Origin]
		page.Published, page.Body = v.Moment(time.UnixMilli(e.Time)), showBody(e.Body)
	case !errors.Is(err, errs.ErrNotFound):
		return nil, err
	}
	page.Timeline = v.timeline(page.Published.At, records)
	if page.Event != nil {
		err = page.explainAbsences(v, records)
	}
	return page, unlessGone(err)
}

func (p *eventPage) explainAbsences(v *Visit, records []delivery.Record) error {
	deleted, err := admin.DeletedSince(v.Ctx, v.NS.whole, p.Published.At)
	deleted = scope.Only(v.User, auth.View, auth.Subscription, deleted, func(a audit.Action) string { return a.Subscription })
	for i := range deleted {
		deleted[i].User = scope.Author(v.User, deleted[i].User)
	}
	p.Deleted = lists.Map(deleted[:min(len(deleted), previewRows)], func(a audit.Action) actionRow { return actionRow{a, v.Moment(a.At)} })
	// A reason may name any topic on the way.
	if err != nil || p.Topic == "" || !v.User.MayEvery(auth.View, auth.Topic, "") {
		return err
	}
	absences, err := admin.Absences(v.NS.whole, p.Event, p.Topic, records)
	absences = scope.Only(v.User, auth.View, auth.Subscription, absences, func(a admin.Absence) string { return a.Subscription })
	p.Unmatched = listed(lists.Filter(absences, func(a admin.Absence) bool { return a.Bound }))
	p.Unbound = listed(lists.Filter(absences, func(a admin.Absence) bool { return !a.Bound }))
	p.MoreAbsent = len(absences) - len(p.Unmatched) - len(p.Unbound)
	return err
}

func showBody(body []byte) shownBody {
	shown := shownBody{Size: int64(len(body))}
	var indented bytes.Buffer
	switch {
	case !isText(wholeRunes(body, maxShownText)):
		start := body[:min(len(body), maxShownBinary)]
		shown.Text, shown.Note = hex.Dump(start), "not text; the first "+size(int64(len(start)))+" in hex"
	case len(body) > maxShownText:
		shown.Text, shown.Note = string(wholeRunes(body, maxShownText)), "the first "+size(maxShownText)
	case worthIndenting(body) && json.Indent(&indented, body, "", "  ") == nil:
		shown.Text, shown.Note = indented.String(), "JSON, indented"
	default:
		shown.Text = string(body)
	}
	return shown
}

// worthIndenting bounds the nesting, because indenting grows a body by its length times its depth.
func worthIndenting(body []byte) bool {
	opened := bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("["))
	return opened > 0 && opened*len(body) <= 8<<20
}

func downloadBody(v *Visit) (any, error) {
	id, err := parseEventID(v.Param("id"))
	if err != nil {
		return nil, err
	}
	e, _, err := v.NS.Logs.Event(v.Ctx, id)
	if err != nil {
		return nil, err
	}
	return Download{Name: id.String() + ".bin", Content: e.Body}, nil
}
