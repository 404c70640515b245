package auth

import (
	"fmt"
	"testing"
	"time"
)

func TestFailuresSlowTheirAddressAlone(t *testing.T) {
	var p pacer
	var pauses []time.Duration
	now := time.Now()
	for i := range 12 {
		pauses = append(pauses, p.failed(now, fmt.Sprintf("[2001:db8::%d]:1", i+1)))
	}
	if got := fmt.Sprint(pauses); got != "[0s 0s 0s 0s 0s 100ms 200ms 400ms 800ms 1.6s 2s 2s]" {
		t.Errorf("the pauses are %s", got)
	}
	const slowed, other = "[2001:db8::ff]:2", "192.0.2.1:2"
	got := fmt.Sprint(p.succeeded(now, other, "ann"), p.failed(now, other),
		p.succeeded(now, slowed, "ann"), p.succeeded(now.Add(time.Second), slowed, "ann"), p.failed(now.Add(forgetAfter), slowed))
	if got != "0s 0s 250ms 0s 0s" {
		t.Errorf("the later pauses are %s", got)
	}
}

func TestThePacersMemoryIsBounded(t *testing.T) {
	var p pacer
	for i := range 2 * maxRemembered {
		p.failed(time.Now(), fmt.Sprintf("10.0.%d.%d:1", i/256, i%256))
	}
	if len(p.failures) != maxRemembered {
		t.Errorf("it remembers %d addresses", len(p.failures))
	}
}
