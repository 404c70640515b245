package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/prometheus/procfs"

	"waybill/internal/text/units"
)

const (
	// gcPercent lets the heap grow to three times what is in use, where Go's default is two, since the limit bounds it anyway.
	gcPercent = 200
	// programBytes is the least that is set aside for what the runtime does not count as its own.
	programBytes = 32 * units.MiB
	// leastSlack has room for the runtime's own tables, which do not shrink with the heap.
	leastSlack = 32 * units.MiB
)

// LimitMemory has the collector work harder as the whole process nears Memory. GOMEMLIMIT and GOGC override it.
func (s *Settings) LimitMemory() {
	if os.Getenv("GOMEMLIMIT") == "" {
		followHeap(int64(s.Memory))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

// followHeap sets the limit again after each collection. A fixed one would have the collector run without a pause
// once the data in use outgrew it. Nor would it leave room for what is resident outside the runtime: the program's
// own pages and, in a build with cgo, Pebble's cache and memtables.
func followHeap(memory int64) {
	inUse := runtimeBytes("/gc/heap/live:bytes") + runtimeBytes("/memory/classes/heap/stacks:bytes")
	counted := runtimeBytes("/memory/classes/total:bytes") - runtimeBytes("/memory/classes/heap/released:bytes")
	debug.SetMemoryLimit(softLimit(memory, residentBytes()-counted, inUse))
	runtime.AddCleanup(new(*int), followHeap, memory)
}

// softLimit leaves at least two fifths of what is in use for garbage and the runtime's own needs.
func softLimit(memory, outside, inUse int64) int64 {
	return max(memory-max(outside, int64(programBytes)), inUse+max(inUse*2/5, int64(leastSlack)))
}

func runtimeBytes(metric string) int64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// residentBytes is zero on a system that has no /proc.
func residentBytes() int64 {
	self, err := procfs.Self()
	if err != nil {
		return 0
	}
	stat, _ := self.Stat()
	return int64(stat.ResidentMemory())
}
