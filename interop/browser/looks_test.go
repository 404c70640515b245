package browser

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

func TestEveryPageIsUsableOnAnyScreen(t *testing.T) {
	t.Parallel()
	in := stageIncident(t)
	pages := map[string]string{
		"overview": "/", "warehouse": "/subscription?name=warehouse", "school": "/subscription?name=school-portal",
		"records": "/records?name=school-portal&state=dead_lettered", "discard": "/discard?name=school-portal&state=dead_lettered",
		"event": "/event?id=" + in.Troubled.String(), "topics": "/topics", "topic": "/topic?name=shipments",
		"search": "/search?q=ware", "new": "/new-subscription", "activity": "/activity",
		"edit": "/edit-subscription?name=warehouse", "edit-topic": "/edit-topic?name=shipments", "replay": "/replay?name=warehouse", "error": "/nothing",
		"sources": "/sources",
	}
	b := newTab(t)
	for name, path := range pages {
		b.open(in.URL + path)
		b.audit(name)
	}
}

func TestTheAuditFindsWhatIsPlanted(t *testing.T) {
	t.Parallel()
	w, _ := startWaybill(t)
	b := newTab(t)
	b.open(w.URL() + "/new-topic")
	b.do(chromedp.Evaluate[chromedp.Void](`(() => {
		const note = document.querySelector("h1").appendChild(document.createElement("div"));
		note.textContent = "too dark for the dark";
		Object.assign(note.style, {color: "#333", fontSize: "9px", width: "600px"});
		document.querySelector("main").append(document.createElement("input"));
	})()`))
	found := strings.Join(b.faults("planted"), "\n")
	for _, want := range []string{"desktop-dark: color-contrast", "desktop-light: label", "phone-light: the page scrolls sideways", "below 11 px"} {
		if !strings.Contains(found, want) {
			t.Errorf("%q is not among:\n%s", want, found)
		}
	}
}
