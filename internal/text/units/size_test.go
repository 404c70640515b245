package units

import "testing"

func TestSize(t *testing.T) {
	for text, want := range map[string]Size{"0": 0, "4096": 4096, "64MiB": 64 << 20, "64 mib": 64 << 20, "1.5GB": 1_500_000_000} {
		var got Size
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	// 64M is refused because programs disagree on whether it is binary.
	for _, text := range []string{"", "MiB", "-1", "64M", "1,5GB", "nan", "9999999999TiB"} {
		if err := new(Size).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if got := (3 * MiB / 2).String() + " " + Size(12).String(); got != "1.5MiB 12B" {
		t.Errorf("got %s", got)
	}
}
