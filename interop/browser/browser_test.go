// Package browser drives the dashboard and the lab in real Chromium.
package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// patience is generous because it is never what a test asserts.
const patience = 2 * time.Minute

// chromium is the one browser, in which each test opens a tab.
var chromium context.Context

func TestMain(m *testing.M) {
	stop, err := startChromium()
	if err != nil {
		fmt.Fprintln(os.Stderr, "start Chromium (interop/install/chromium.sh installs it):", err)
		os.Exit(1)
	}
	defer stop()
	m.Run()
}

func startChromium() (stop func(), err error) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		// Chromium refuses to start as root with its sandbox on.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	chromium, _ = chromedp.NewContext(allocator)
	if err := chromedp.Do(chromium); err != nil {
		stopAllocator()
		return nil, err
	}
	return stopAllocator, nil
}

type tab struct {
	t   *testing.T
	ctx context.Context
}

// newTab fails the test if a script throws or a page breaks its Content-Security-Policy.
func newTab(t *testing.T) *tab {
	ctx, closeTab := chromedp.NewContext(chromium, chromedp.WithNewWindow(true))
	b := &tab{t, ctx}
	messages := chromedp.Console(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Type == chromedp.ConsoleError && m.Source != "network" {
				t.Errorf("the browser's console says: %s", m)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		watching.Wait()
	})
	b.do(chromedp.EmulateViewport(1280, 800))
	return b
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

func (b *tab) open(address string) {
	b.t.Helper()
	b.do(chromedp.Navigate(address))
}

// await waits until a script's expression is true, also across the loading of another page.
func (b *tab) await(expression string) {
	b.t.Helper()
	for began := time.Now(); time.Since(began) < patience; time.Sleep(20 * time.Millisecond) {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && Boolean(`+expression+`)`))
		if err == nil && holds {
			return
		}
	}
	b.t.Fatalf("never true: %s\nThe page says:\n%s", expression, b.text("body"))
}

// see waits until the first element that matches holds the text.
func (b *tab) see(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.textContent.includes(%q)", selector, text))
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(run(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)))), " ")
}

// click uses the mouse, so it works only on what a person could reach.
func (b *tab) click(selector string) {
	b.t.Helper()
	at := b.middle(selector)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// middle scrolls to an element, and says where on the screen it is.
func (b *tab) middle(selector string) [2]float64 {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)", selector))
	return run(b, chromedp.Evaluate[[2]float64](fmt.Sprintf(`(() => {
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "center"});
		const box = element.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})()`, selector)))
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// shortcut sends a key as one event, as a keyboard does. press would type it even after a page took it.
func (b *tab) shortcut(key string) {
	must(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: key, Text: key}))
}

func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.click(fmt.Sprintf("main [name=%q]:not([type=hidden])", name))
	b.press(text)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
