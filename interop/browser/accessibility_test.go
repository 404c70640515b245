package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"waybill/interop/harness"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `directory`")

var axeSource = sync.OnceValues(func() ([]byte, error) {
	path, err := harness.Tool("axe", "node_modules", "axe-core", "axe.min.js")
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// startAudit leaves the page's faults in window.faults: axe's violations of WCAG 2.2 AA and of its best
// practices, and what it has no rule for. The argument limits axe to some rules.
const startAudit = `((rules) => {
	window.faults = null;
	const faults = new Set();
	const overflows = (e) => e.scrollWidth > e.clientWidth + 1;
	if (overflows(document.documentElement)) faults.add("the page scrolls sideways");
	if ([...document.querySelectorAll(".top nav")].some(overflows)) faults.add("the tabs do not fit");
	for (const e of document.querySelectorAll("body *")) {
		const hasText = e.checkVisibility() && [...e.childNodes].some((node) => node.nodeValue?.trim());
		if (hasText && parseFloat(getComputedStyle(e).fontSize) < 11) faults.add("text below 11 px: " + e.localName + "." + e.getAttribute("class"));
	}
	const runOnly = rules ?? ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"];
	axe.run({runOnly, preload: false, resultTypes: ["violations"]}).then(({violations}) => {
		for (const {id, nodes} of violations) faults.add(id + " at " + nodes.length + " places, such as " + nodes[0].html.slice(0, 160) + "\n" + nodes[0].failureSummary);
	}, (error) => faults.add("axe failed: " + error)).then(() => window.faults = [...faults]);
})(%s)`

// audit checks the open page on a desktop and on a phone, in light and in dark, and leaves it on the
// desktop in light. With -screenshots it saves a picture of each, as NAME-phone-dark.png and the like.
func (b *tab) audit(name string) {
	b.t.Helper()
	for _, fault := range b.faults(name) {
		b.t.Error(fault)
	}
}

func (b *tab) faults(name string) (faults []string) {
	b.t.Helper()
	source, err := axeSource()
	if err != nil {
		b.t.Fatal(err)
	}
	b.await("document.body")
	b.do(chromedp.Evaluate[chromedp.Void](string(source) + ";undefined"))

	desktop := chromedp.EmulateViewport(1280, 800)
	if *screenshots != "" {
		desktop = chromedp.EmulateViewport(1280, 720, chromedp.EmulateScale(1.5))
	}
	phone := chromedp.EmulateViewport(375, 740, chromedp.EmulateMobile)
	// Only colours differ in the dark, so only the rules about them run again.
	const everyRule, colourRules = "null", `["color-contrast", "link-in-text-block"]`
	for _, look := range []struct {
		screen, scheme, rules string
		viewport              chromedp.Action[chromedp.Void]
	}{
		{"phone", "dark", colourRules, phone}, {"phone", "light", everyRule, phone},
		{"desktop", "dark", colourRules, desktop}, {"desktop", "light", everyRule, desktop},
	} {
		b.do(look.viewport)
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
			{Name: "prefers-color-scheme", Value: look.scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
		}}))
		label := fmt.Sprintf("%s-%s-%s", name, look.screen, look.scheme)
		b.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(startAudit, look.rules)))
		b.await("window.faults")
		for _, fault := range run(b, chromedp.Evaluate[[]string]("window.faults")) {
			faults = append(faults, label+": "+fault)
		}
		if *screenshots != "" {
			if err := os.WriteFile(filepath.Join(*screenshots, label+".png"), run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
				b.t.Fatal(err)
			}
		}
	}
	return faults
}
