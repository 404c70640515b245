package client_test

import (
	"testing"

	"pgregory.net/rapid"

	"waybill/client"
	"waybill/internal/base/proptest"
)

func TestDurationText(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0s", "90s": "1m30s", "72h": "3d", "1.5d": "1d12h", " 7D ": "7d", "1d1ms": "1d1ms", "Forever": "forever",
	} {
		equal(t, text, must(client.ParseDuration(text)).String(), want)
	}
	for _, text := range []string{"", "30", "d", "-1ns", "1d-1h", "1h2d", "1w", "999999d", "106751d24h"} {
		if d, err := client.ParseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, d)
		}
	}
	proptest.Check(t, func(t *rapid.T) {
		d := client.Duration(rapid.Int64Min(-1).Draw(t, "d"))
		if got, err := client.ParseDuration(d.String()); got != d {
			t.Fatalf("%v came back as %v, %v", d, got, err)
		}
	})
}
