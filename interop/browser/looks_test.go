package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `directory`")

// lookProblems lists what would make a page hard to use: sideways scrolling, a control with no
// name for a screen reader, and text with less than WCAG's contrast of 4.5 against what is behind it.
const lookProblems = `(() => {
	const problems = new Set();
	if (document.documentElement.scrollWidth > document.documentElement.clientWidth) problems.add("the page scrolls sideways");
	for (const control of document.querySelectorAll("a, button, select, input:not([type=hidden])")) {
		if (!control.textContent.trim() && !control.ariaLabel && !control.labels?.length) problems.add("no name: " + control.outerHTML);
	}
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (layers) => {
		for (const colour of layers) {
			canvas.fillStyle = colour;
			canvas.fillRect(0, 0, 1, 1);
		}
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	for (const element of document.querySelectorAll("body *")) {
		if (!element.checkVisibility() || ![...element.childNodes].some((node) => node.nodeValue?.trim())) continue;
		const behind = [];
		for (let e = element; e; e = e.parentElement) behind.unshift(getComputedStyle(e).backgroundColor);
		const ratio = luminance(behind) / luminance([...behind, getComputedStyle(element).color]);
		if (Math.max(ratio, 1 / ratio) < 4.5) problems.add("low contrast: " + element.localName + "." + element.className);
	}
	return [...problems];
})()`

func TestEveryPageIsUsableOnAnyScreen(t *testing.T) {
	t.Parallel()
	in := stageIncident(t)
	pages := map[string]string{
		"overview": "/", "warehouse": "/subscription?name=warehouse", "school": "/subscription?name=school-portal",
		"records": "/records?name=school-portal&state=dead_lettered", "discard": "/discard?name=school-portal&state=dead_lettered",
		"event": "/event?id=" + in.Troubled.String(), "topics": "/topics", "topic": "/topic?name=shipments",
		"search": "/search?q=" + troubledKey, "new": "/new-subscription", "activity": "/activity",
		"lab": "/lab?scenario=poison&beat=2", "lab-late": "/lab?scenario=late-service&beat=4",
	}
	screens := map[string]chromedp.Action[chromedp.Void]{
		"desktop": chromedp.EmulateViewport(1280, 800),
		"phone":   chromedp.EmulateViewport(375, 740, chromedp.EmulateMobile),
	}
	if *screenshots != "" {
		screens["desktop"] = chromedp.EmulateViewport(1280, 720, chromedp.EmulateScale(1.5))
	}
	b := newTab(t)
	for screen, emulate := range screens {
		b.do(emulate)
		for name, path := range pages {
			b.open(in.URL + path)
			for _, scheme := range []string{"light", "dark"} {
				must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
					{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
				}}))
				look := fmt.Sprintf("%s-%s-%s", name, screen, scheme)
				for _, problem := range run(b, chromedp.Evaluate[[]string](lookProblems)) {
					t.Errorf("%s: %s", look, problem)
				}
				if *screenshots != "" {
					in.check(os.WriteFile(filepath.Join(*screenshots, look+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
				}
			}
		}
	}
}
