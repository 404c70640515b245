package server

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyUnchangedPagesOfTheProgramAreReleased(t *testing.T) {
	var smaps strings.Builder
	for i, m := range []struct {
		access, path    string
		anonymous, swap int
	}{
		{"r-xp", "/my bin/waybill", 0, 0},
		{"r--p", "/my bin/waybill", 0, 0},
		{"r--p", "/my bin/waybill", 4, 0},
		{"r--p", "/my bin/waybill", 0, 4},
		{"rw-p", "/my bin/waybill", 0, 0},
		{"r--p", "/other/my bin/waybill", 0, 0},
		{"---p", "", 0, 0},
	} {
		fmt.Fprintf(&smaps, "%08x-%08x %s 00000000 fe:00 42    %s\nAnonymous: %8d kB\nSwap: %8d kB\nVmFlags: rd mr\n",
			i<<12, (i+1)<<12, m.access, m.path, m.anonymous, m.swap)
	}
	if got, want := cleanMappings(smaps.String(), "/my bin/waybill"), []mapping{{0, 0x1000}, {0x1000, 0x2000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestTheProgramsMappingsAreFound(t *testing.T) {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil || len(cleanMappings(string(smaps), program)) == 0 {
		t.Errorf("found no clean mapping of %s (%v) in:\n%s", program, err, smaps)
	}
}
