package harness_test

import (
	"bufio"
	"os"
	"strings"
	"testing"

	"waybill/interop/harness"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, w *harness.Waybill, args ...string) {
	t.Helper()
	_, err := w.Run(t.Context(), args...)
	succeed(t, err)
}

func TestATailGoesOnAcrossAKillAndAStop(t *testing.T) {
	w := harness.StartForTest(t, harness.Options{Settings: "log: {level: error}"})
	run(t, w, "topic", "create", "t")
	tail, err := w.Command(t.Context(), "tail", "t", "--from", "earliest", "--raw", "--count", "3")
	succeed(t, err)
	stdout, err := tail.StdoutPipe()
	succeed(t, err)
	tail.Stderr = os.Stderr
	succeed(t, tail.Start())
	lines := bufio.NewScanner(stdout)
	passThrough := func(body string) {
		t.Helper()
		run(t, w, "publish", "t", body)
		if lines.Scan(); lines.Text() != body {
			t.Fatalf("tail printed %q, want %q", lines.Text(), body)
		}
	}

	passThrough("at first")
	succeed(t, w.Restart(t.Context()))
	passThrough("after a kill")
	succeed(t, w.Stop())
	succeed(t, w.Restart(t.Context()))
	passThrough("after a stop")
	succeed(t, tail.Wait())
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	_, err := harness.Start(t.Context(), harness.Options{Settings: "colour: blue"})
	if err == nil || !strings.Contains(err.Error(), "colour: unknown field") {
		t.Errorf("got %v", err)
	}
}
