package browser

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"waybill/interop/harness"
)

// startLab runs "waybill lab" and returns the address that it prints.
func startLab(t *testing.T) string {
	cmd := exec.Command(must(harness.Binary()), "lab", "--no-browser")
	output := must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		if err := cmd.Wait(); err != nil {
			t.Errorf("waybill lab ended with %v", err)
		}
	})
	line := must(bufio.NewReader(output).ReadString('\n'))
	return strings.Fields(line[strings.Index(line, "http://"):])[0]
}

func (b *tab) move(move, caption string) {
	b.t.Helper()
	b.click(fmt.Sprintf("#controls button[value=%s]", move))
	b.see("#caption", caption)
}

func (b *tab) expect(selector, want string) {
	b.t.Helper()
	if got := b.text(selector); got != want {
		b.t.Errorf("%s says %q, want %q", selector, got, want)
	}
}

func TestFreePlayInTheLab(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	b.open(startLab(t))
	for _, label := range []string{"A1", "A2", "B1", "B2"} {
		b.move("publish", label+" is published")
	}
	b.move("slow-billing-1", "3 rounds")
	b.move("take", "Round 1 begins")
	b.expect("#Queue .messages .unacked:nth-child(2)", "A2")
	b.expect("#Waybill .messages .held", "A2")
	b.move("step", "Queue: A2. Log: B1. Waybill: B1.")
	b.expect("#Queue [data-tally=order]", "broken")

	b.click("#play")
	b.see("#round", "Round 6")
	b.await(`document.querySelector("#play[disabled][aria-pressed=false]")`)
	b.expect("#Queue [data-tally=stored]", "0")
	b.expect("#Log .handled", "B1 B2 A1 A2")
	b.expect("#Waybill [data-tally=order]", "kept")

	b.move("replay-billing", "the queue offers 0, the log offers 4, Waybill offers 4")
	b.move("service", "analytics joins")
	b.expect("#Queue [data-tally=missed]", "4")
	b.move("worker-analytics", "Worker 2 joins analytics")
	b.move("crash-analytics-2", "will crash")
	b.move("fail-A1", "every attempt at A1 fails")
	b.move("step", "A1 (failed), B1 (then a crash)")
	b.move("expire", "Retention takes A1, A2, B1, B2")
	b.expect("#Log [data-tally=stored]", "0")

	// The address holds the whole run.
	b.do(chromedp.Reload())
	b.see("#caption", "Retention takes")
	b.click("#undo")
	b.see("#Log [data-tally=stored]", "4")
	b.click("#reset")
	b.see("#round", "Round 0")
	b.expect("#Log [data-tally=copies]", "0")
}

func TestAGuidedScenario(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	b.open(startLab(t))
	b.click(`.scenarios [href$="late-service"]`)
	for beat := 1; beat < 4; beat++ {
		b.see(".story", fmt.Sprintf("%d of 4", beat))
		b.click("#next")
	}
	b.see("#say", "After 4 rounds")
	b.expect("#Queue [data-tally=copies]", "8")
	b.expect("#Log [data-tally=copies]", "6")
	b.expect("#Log [data-key=analytics] .count", "lag 2")

	// Any control carries on from where the scenario stands.
	b.move("step", "Round 7")
	b.expect("#Log [data-key=analytics] .count", "lag 1")
	run(b, chromedp.Evaluate[bool]("history.back(), true"))
	b.see("#say", "After 4 rounds")
}

func TestPlayStopsAtThePoisonMessage(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	b.open(startLab(t) + "?scenario=poison&beat=2")
	b.click("#play")
	b.see("#stuck", "A1 fails every time")
	b.await(`document.querySelector("#play[disabled][aria-pressed=false]")`)
	b.expect("#round", "Round 7")
	b.audit("lab-poison")
	b.move("fail-A1", "is fixed")
	b.await(`document.querySelector("#play:enabled") && !document.querySelector("#stuck")`)
}

func TestTheDeadLetterOfACrashIsRedrivenUnderItsKey(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	b.open(startLab(t) + "?moves=publish.crash-billing-1.step")
	key := b.text("#Waybill .sent code")
	if !strings.HasSuffix(key, "billing") {
		t.Errorf("the idempotency key is %q", key)
	}
	for _, worker := range []string{"2", "1"} {
		b.move("crash-billing-"+worker, "will crash")
		b.move("step", "Waybill: A1 (then a crash)")
	}
	b.expect("#Waybill .messages .dead sup", "×3")
	b.move("redrive-A1", "is redriven")
	b.move("step", "Waybill: A1.")
	b.expect("#Waybill .sent li", "A1 "+key+" the same on 4 attempts")
	b.audit("lab-crash")
}

func TestTheLabIsAccessibleWithEveryKindOfChip(t *testing.T) {
	t.Parallel()
	b := newTab(t)
	b.open(startLab(t) + "?moves=publish.publish.publish.publish.publish-C.publish-C.service.slow-billing-1.crash-billing-2.step.expire.step.take")
	b.audit("lab-busy")
}
