package browser

import "testing"

func TestFindEverythingAboutAKey(t *testing.T) {
	t.Parallel()
	in, b := stageIncident(t), newTab(t)
	b.open(in.URL + "/events")
	b.fill("key", troubledKey)
	b.click("#filters button")
	b.see("main", "Dead letter")
	b.audit("key")
	b.click("section a[data-row]")
	b.see("#deliveries", "Deliveries")
}
