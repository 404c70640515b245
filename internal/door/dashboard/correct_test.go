package dashboard

import (
	"html"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// correctionForm makes a dead letter, and returns its page with the hidden fields of the form.
func (s *site) correctionForm(body string) (reply, url.Values) {
	id := s.publishEvents(event.Event{Body: []byte(body)})
	s.answer("warehouse", 1, ledger.InvalidPayload)
	page, form := s.get(link("correct", "name", "warehouse", "event", id.String())), url.Values{}
	for _, field := range hiddenFields.FindAllStringSubmatch(page.Body.String(), -1) {
		form.Set(field[1], html.UnescapeString(field[2]))
	}
	return page, form
}

func TestAnEditChangesOnlyWhatWasEdited(t *testing.T) {
	s := newSite(t)
	s.subscribe("warehouse")
	for _, test := range []struct{ original, as, sent, want string }{
		{"a\nb", asLF, "a\r\nc", "a\nc"},
		{"a\r\nb", asCRLF, "a\r\nc", "a\r\nc"},
		{"a\r\nb\n", asBase64, "YQ\r\n==", "a"},
		{"\uFEFF{}", asBase64, "e30=", "{}"},
		{"\xff", asBase64, "/g==", "\xfe"},
		{strings.Repeat("\n", maxEditedBytes), asLF, strings.Repeat("\r\n", maxEditedBytes), strings.Repeat("\n", maxEditedBytes)},
	} {
		_, form := s.correctionForm(test.original)
		if form.Set("body", test.sent); form.Get("as") != test.as {
			t.Errorf("%.20q is edited as %s, want %s", test.original, form.Get("as"), test.as)
		}
		s.post("correct", form).says(http.StatusOK, "Redrove 1 dead letter")
		s.post("correct", form).says(http.StatusOK, "Redrove 1 dead letter") // a double click
		got := sure(s.ns.Workers.Receive(t.Context(), "warehouse", delivery.ReceiveOptions{AutoAck: true}))
		if len(got) != 1 || string(got[0].Event.Body) != test.want {
			t.Errorf("%.20q did not arrive as %.20q", test.original, test.want)
		}
	}
	page, _ := s.correctionForm(strings.Repeat("x", maxEditedBytes+1))
	page.says(http.StatusOK, "too large to edit here").omits("<textarea")
}

func TestARefusedCorrectionKeepsWhatWasTyped(t *testing.T) {
	s := newSite(t)
	s.subscribe("warehouse")
	_, form := s.correctionForm("\xff")
	form.Set("body", "</textarea><b>not base64")
	s.post("correct", form).says(http.StatusUnprocessableEntity, "not base64", "</textarea><b>not base64").omits("<b>not base64")

	// Someone else redrives it, and it dies again.
	sure(s.ns.Records.Redrive(t.Context(), "warehouse", delivery.Filter{}, false))
	s.answer("warehouse", 1, ledger.InvalidPayload)
	form.Set("body", "bWluZQ==")
	s.post("correct", form).says(http.StatusConflict, "has changed since", "bWluZQ==")
	if s.stats("warehouse").DeadLettered != 1 {
		t.Error("a refused correction redrove the dead letter")
	}
}
