package sqs_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	door "waybill/internal/door/sqs"
)

func TestLargeRequestsThatAreArrivingShareABudget(t *testing.T) {
	f := start(t, door.Config{MaxUnverifiedBytes: 100 << 10})
	form := func(kib int) string { return "Action=ListQueues&Padding=" + strings.Repeat("x", kib<<10) }
	status := func(r *http.Request) int {
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	// A slow upload is itself refused if its bytes arrive beside a probe's, and is then begun again.
	var finish func()
	f.Eventually("a refusal beside a slow upload", func() bool {
		body, upload := io.Pipe()
		slow, answered := f.form(""), make(chan struct{})
		slow.Body, slow.ContentLength, slow.GetBody = body, -1, nil
		go func() { status(slow); close(answered) }()
		finish = func() { upload.Close(); <-answered }
		_, _ = io.WriteString(upload, form(150))
		for range 10 {
			if status(f.form(form(150))) == http.StatusServiceUnavailable {
				return true
			}
		}
		finish()
		return false
	})
	f.want(f.form(form(60)), 200)
	finish()
	for range 3 {
		f.want(f.form(form(150)), 200)
	}
}
