//go:build linux

// Package limits tries the limits that docs/ state, on the built program under a cap on its memory.
package limits

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30

	// The server has the least memory that it takes. It may pass that by what one large request needs once decoded,
	// so the largest requests have a cap of their own.
	settings    = "memory: 96MiB\nno_outbound: true\n"
	usualCapMiB = 192
	largeCapMiB = 384

	// quickly is how soon a refusal must come, on a machine that is busy with other tests.
	quickly = 20 * time.Second
	canary  = "stored before the trouble"
)

// site is a server with the topic "t" and its subscription "q", which holds the canary.
type site struct {
	*harness.Waybill
	t   *testing.T
	api *client.Client
}

// A limit is tried at its value, just past it and far past it.
type limit struct {
	name string
	// past is at+1 unless it is given, for a limit that also counts some overhead.
	at, past, far int
	// says is in the refusal.
	says   string
	capMiB int
	// stores is set if a try that is accepted adds to "q".
	stores bool
	// try returns the door's refusal.
	try func(s *site, n int) error
}

func tryLimits(t *testing.T, limits []limit) {
	t.Parallel()
	for _, l := range limits {
		onSite(t, l.name, l.capMiB, func(s *site) {
			if err := l.try(s, l.at); err != nil {
				s.t.Fatalf("at the limit of %d: %.300v", l.at, err)
			} else if stored := s.pending() > 1; stored != l.stores {
				s.t.Errorf("at the limit of %d, that something was stored is %v", l.at, stored)
			}
			for _, n := range []int{cmp.Or(l.past, l.at+1), l.far} {
				s.wantRefusal(fmt.Sprint("at ", n), l.says, func() error { return l.try(s, n) })
			}
		})
	}
}

// A bomb is small to send and large to hold. A crowd sends it at once, and each must be refused.
type bomb struct {
	name, says    string
	crowd, capMiB int
	// prepare returns what each of the crowd does, which must not end the test.
	prepare func(s *site) func() error
}

func tryBombs(t *testing.T, bombs []bomb) {
	t.Parallel()
	for _, b := range bombs {
		onSite(t, b.name, b.capMiB, func(s *site) {
			send := b.prepare(s)
			var crowd sync.WaitGroup
			for range b.crowd {
				crowd.Go(func() { s.wantRefusal("one of the crowd", b.says, send) })
			}
			crowd.Wait()
		})
	}
}

// onSite runs trouble on a new server. That must stay under the cap, keep the canary and go on serving by every door.
func onSite(t *testing.T, name string, capMiB int, trouble func(*site)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		s := &site{Waybill: harness.StartForTest(t, harness.Options{Settings: settings}), t: t}
		defer s.keepUnder(cmp.Or(capMiB, usualCapMiB))()
		var err error
		s.api, err = client.New(s.URL(), client.Options{})
		s.must(err)
		s.must(s.http("PUT /v1/topics/t", ""))
		s.must(s.http("PUT /v1/subscriptions/q", `{"bindings": [{"topic": "t"}]}`))
		s.must(s.http("POST /v1/topics/t/events", canary))

		trouble(s)

		got, err := s.api.Receive(t.Context(), "q", client.ReceiveOptions{Max: 1})
		if err != nil || len(got) != 1 || string(got[0].Body) != canary {
			t.Fatalf("afterwards the first event is not the canary: %v", err)
		}
		s.must(s.amqpPublish(nil, "after"))
		s.must(s.produce(batchOf(record("after"))))
		s.must(s.sqs("SendMessage", `"MessageBody": "after"`))
	})
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%.300v", err)
	}
}

// pending is -1 if the server does not say.
func (s *site) pending() int64 {
	q, err := s.api.Subscription(s.t.Context(), "q")
	if err != nil {
		s.t.Error(err)
		return -1
	}
	return q.Stats.Pending
}

func (s *site) wantRefusal(what, says string, try func() error) {
	before, began := s.pending(), time.Now()
	err := try()
	if took := time.Since(began); err == nil || !strings.Contains(err.Error(), says) || took > quickly {
		s.t.Errorf("%s: want a refusal that says %q, got after %v: %.300v", what, says, took, err)
	} else if len(err.Error()) > 16*KiB {
		s.t.Errorf("%s: the refusal has %d bytes: %.300v", what, len(err.Error()), err)
	}
	if after := s.pending(); after != before {
		s.t.Errorf("%s: %d records became %d", what, before, after)
	}
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// keepUnder kills the server as soon as its peak memory passes the cap. The kernel keeps the peak, so none is missed between two looks.
func (s *site) keepUnder(capMiB int) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for last := false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(20 * time.Millisecond):
			}
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
			found := peakLine.FindSubmatch(status)
			if found == nil {
				s.t.Error("the server has ended")
				return
			}
			if peakKiB, _ := strconv.Atoi(string(found[1])); peakKiB > capMiB*KiB {
				s.t.Errorf("the server was killed at %d MiB, past its cap of %d", peakKiB/KiB, capMiB)
				s.Kill()
				return
			} else if last {
				s.t.Logf("the peak was %d MiB, under a cap of %d", peakKiB/KiB, capMiB)
			}
		}
	}()
	return func() { close(stopping); <-stopped }
}

func text(n int) string { return strings.Repeat("a", n) }

// list joins n items, in which # stands for the item's number.
func list(n int, item, separator string) string {
	if !strings.Contains(item, "#") {
		return strings.Repeat(item+separator, n-1) + item
	}
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", strconv.Itoa(i+1))
	}
	return strings.Join(items, separator)
}

// padded is JSON of n bytes.
func padded(json string, n int) string { return json + strings.Repeat(" ", n-len(json)) }
