package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestSumAddsRoundsAndFailsOnWhatSpoilsARun(t *testing.T) {
	const first = `{"soak":"directory","seed":1,"counts":{"faults":50,"reached: paging":0}}` + "\n"
	for second, want := range map[string]string{
		`{"soak":"directory","seed":2,"counts":{"faults":50,"reached: paging":3}}`:               "<nil>",
		`{"soak":"directory","seed":2,"counts":{"faults":50}}`:                                   "the directory soak never reached: paging",
		`{"soak":"directory","seed":1,"counts":{"faults":50,"reached: paging":3}}`:               "seed 1 of the directory soak is there twice",
		`{"soak":"directory","seed":2,"failed":true,"counts":{"faults":50,"reached: paging":3}}`: "seed 2 of the directory soak failed",
	} {
		var out strings.Builder
		if err := sum(strings.NewReader(first+second), &out); fmt.Sprint(err) != want || !strings.Contains(out.String(), "100  faults") {
			t.Errorf("with %s it gives %v, want %s; it prints %s", second, err, want, &out)
		}
	}
}
