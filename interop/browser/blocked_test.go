package browser

import (
	"fmt"
	"testing"
	"time"

	"waybill/client"
)

func TestFromADiagnosisToTheEventThatBlocksAKey(t *testing.T) {
	t.Parallel()
	w, c := startWaybill(t)
	must(c.PutSubscription(t.Context(), client.Subscription{Name: "email", Bindings: shipments}))
	var delayed, waiting []client.Event
	for i := range 53 {
		key := fmt.Sprint("parcel-", i)
		delayed = append(delayed, client.Event{Key: key, Body: []byte("reminder for " + key), Delay: client.Duration(time.Hour)})
		waiting = append(waiting, client.Event{Key: key})
	}
	must(c.PublishBatch(t.Context(), "shipments", append(delayed, waiting...)))

	b := newTab(t)
	b.open(w.URL() + "/subscription?name=email")
	b.see("#diagnosis", "53 keys wait, the longest behind a delayed event")
	b.click(`#diagnosis a[href^="blocked"]`)
	b.see("#blocked", "parcel-49")
	b.click(`#pager [rel="next"]`)
	b.see("#blocked", "parcel-52")
	b.audit("blocked")
	b.click("#blocked [data-row]")
	b.see("#body", "reminder for parcel-50")
}
