package server

import (
	"testing"

	"waybill/internal/broker"
	"waybill/internal/text/units"
)

func TestLessMemoryShrinksWhatIsNotSet(t *testing.T) {
	s := DefaultSettings()
	if s.Memory *= 4; s.window() != broker.DefaultWindow {
		t.Errorf("more memory changed the window to %d", s.window())
	}
	s.Memory, s.CacheSize = 158*units.MiB, 5*units.MiB
	if s.window() != broker.DefaultWindow/4 || s.writeBufferBytes() != 4<<20 || s.cacheBytes() != 5<<20 {
		t.Errorf("window %d, write buffer %d, cache %d", s.window(), s.writeBufferBytes(), s.cacheBytes())
	}
}
