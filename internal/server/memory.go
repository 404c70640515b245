package server

import (
	"cmp"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"waybill/internal/broker"
	"waybill/internal/store/pebble"
	"waybill/internal/text/units"
)

const (
	defaultMemory = 440 * units.MiB
	minMemory     = 96 * units.MiB
	// programBytes is the code and data that the runtime does not count as its own.
	programBytes = 32 * units.MiB
	// fixedBytes is what does not shrink with the setting.
	fixedBytes = 64 * units.MiB
)

// share scales a default down for a smaller Memory. More memory leaves it alone, as more
// subscriptions and namespaces each need their own.
func (s *Settings) share(atDefault int) int {
	return int(int64(atDefault) * int64(min(s.Memory, defaultMemory)-fixedBytes) / int64(defaultMemory-fixedBytes))
}

func (s *Settings) window() int { return cmp.Or(s.Window, s.share(broker.DefaultWindow)) }

func (s *Settings) cacheBytes() int {
	return cmp.Or(int(s.CacheSize), s.share(broker.DefaultCacheBytes))
}

func (s *Settings) writeBufferBytes() int {
	return cmp.Or(int(s.WriteBuffer), s.share(pebble.DefaultMemTableBytes))
}

// LimitMemory has the collector work harder as the whole process nears Memory. GOMEMLIMIT overrides it.
func (s *Settings) LimitMemory() {
	if os.Getenv("GOMEMLIMIT") == "" {
		followHeap(int64(s.Memory - programBytes))
	}
}

// followHeap sets the limit again after each collection. A fixed one would have the collector run
// without a pause once the data in use outgrew it.
func followHeap(target int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	debug.SetMemoryLimit(softLimit(target, int64(samples[0].Value.Uint64()+samples[1].Value.Uint64())))
	runtime.AddCleanup(new(*int), followHeap, target)
}

// softLimit leaves at least two fifths of what is in use for garbage and the runtime's own needs.
func softLimit(target, inUse int64) int64 { return max(target, inUse*7/5) }
