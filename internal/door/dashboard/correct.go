package dashboard

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
)

// maxEditedBytes fits in a form however it is escaped: a line break takes six bytes there.
const maxEditedBytes = 40 << 10

// The ways in which a body is put in a text area. A browser sends every line break as CRLF,
// so the form has to say which the body had.
const (
	asLF     = "lf"
	asCRLF   = "crlf"
	asBase64 = "base64"
)

// correctionPage shows what became of one record's body, and for a dead letter the form that corrects it.
type correctionPage struct {
	recordRow
	Admin   bool
	History []correctionRow
	// Original is nil once the event is gone, and Corrected until there has been a correction.
	Original, Corrected *shownBody
	// Text is the body as it is edited, in the way that As names. As is empty if the body is too large.
	Text, As, Problem string
	CanBeText         bool
}

type correctionRow struct {
	delivery.Correction
	When Moment
}

func (v *Visit) chosenRecord() (delivery.Record, error) {
	id, err := parseEventID(v.Param("event"))
	if err != nil {
		return delivery.Record{}, err
	}
	records, _, err := v.NS.Records.List(v.Ctx, v.Param("name"), delivery.Filter{Event: &id}, 0, 1)
	if err != nil {
		return delivery.Record{}, err
	}
	if len(records) == 0 {
		return delivery.Record{}, errs.NotFound("the record of event", id.String())
	}
	return records[0], nil
}

func loadCorrection(v *Visit) (any, error) { return v.correctionPage() }

func (v *Visit) correctionPage() (*correctionPage, error) {
	record, err := v.chosenRecord()
	if err != nil {
		return nil, err
	}
	page := &correctionPage{recordRow: v.recordRow(record), Admin: v.Admin()}
	page.History = lists.Map(record.Corrections, func(c delivery.Correction) correctionRow { return correctionRow{c, v.Moment(c.At)} })
	var body []byte
	if e, _, err := v.NS.Logs.Event(v.Ctx, record.EventID); err == nil {
		body, page.Original = e.Body, new(showBody(e.Body))
	} else if !errors.Is(err, errs.ErrNotFound) {
		return nil, err
	}
	if len(record.Corrections) > 0 {
		if body, err = v.NS.Records.CorrectedBody(v.Ctx, record.Subscription, record.EventID); err != nil {
			return nil, err
		}
		page.Corrected = new(showBody(body))
	}
	if len(body) <= maxEditedBytes {
		page.As, page.Text = editableAs(body), string(body)
		if page.CanBeText = page.As != asBase64; !page.CanBeText || v.Param("as") == asBase64 {
			page.As, page.Text = asBase64, base64.StdEncoding.EncodeToString(body)
		}
	}
	return page, nil
}

// editableAs allows text only where a text area shows every character, and gives back the bytes that were not edited.
func editableAs(body []byte) string {
	invisible := func(r rune) bool {
		return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) && !slices.Contains([]rune{'\t', '\r', '\n'}, r)
	}
	returns, feeds := bytes.Count(body, []byte("\r")), bytes.Count(body, []byte("\n"))
	switch {
	case !utf8.Valid(body) || bytes.ContainsFunc(body, invisible):
		return asBase64
	case returns == 0:
		return asLF
	case returns == feeds && returns == bytes.Count(body, []byte("\r\n")):
		return asCRLF
	}
	return asBase64
}

func editedBody(text, as string) ([]byte, error) {
	switch as {
	case asLF:
		return []byte(strings.ReplaceAll(text, "\r\n", "\n")), nil
	case asCRLF:
		return []byte(text), nil
	case asBase64:
		body, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
		if err != nil {
			return nil, errs.Invalid("the body is not base64: %v", err)
		}
		return body, nil
	}
	return nil, errUnconfirmed
}

// correct shows the form again if it is refused, so that what was typed is not lost.
func correct(v *Visit) (any, error) {
	page, err := v.correctionPage()
	if err != nil {
		return nil, err
	}
	if !v.request.PostForm.Has("body") {
		return nil, errUnconfirmed
	}
	err = v.correct(page)
	if err == nil {
		return v.done(audit.Redrive, 1), nil
	}
	page.Text, page.As = v.Param("body"), v.Param("as")
	if errors.Is(err, errs.ErrConflict) {
		v.status, page.Problem = http.StatusConflict, sentence(err)
		return page, nil
	}
	page.Problem, err = v.formProblem(err)
	return page, err
}

func (v *Visit) correct(page *correctionPage) error {
	if v.Param("once") != page.Once() {
		return errs.Conflict("nothing was changed, because this record has changed since you opened the page")
	}
	body, err := editedBody(v.Param("body"), v.Param("as"))
	if err = cmp.Or(err, admin.MayCorrect(v.NS.whole, v.User, page.Subscription)); err == nil {
		_, err = v.operator().Correct(v.Ctx, page.Subscription, delivery.Filter{Event: new(page.EventID)}, body, admin.Terms{})
	}
	return err
}

// Once names this death of the record.
func (p *correctionPage) Once() string {
	return strconv.FormatUint(uint64(p.Attempt), 10) + " " + strconv.FormatInt(p.EndedAt.UnixMilli(), 10)
}

func downloadCorrectedBody(v *Visit) (any, error) {
	id, err := parseEventID(v.Param("event"))
	if err != nil {
		return nil, err
	}
	body, err := v.NS.Records.CorrectedBody(v.Ctx, v.Param("name"), id)
	return Download{Name: id.String() + "-corrected.bin", Content: body}, err
}
