package browser

import (
	"testing"

	"waybill/internal/admin/erasure"
)

func TestEraseAKeyFromItsPage(t *testing.T) {
	t.Parallel()
	in, b := stageIncident(t), newTab(t)
	b.open(in.URL + "/events")
	b.fill("key", troubledKey)
	b.click("#filters button")
	b.click("#erase")
	b.see("#plan", "in all topics")
	b.audit("erase")
	b.click("#confirm")
	b.see("main", "The erasure is running")
	in.check(erasure.Worker{}.Finish(t.Context(), in.ns))
	b.see("main", "The erasure is done")
	b.audit("erasure")
}
