package server

import (
	"runtime"
	"testing"
	"testing/fstest"

	"waybill/internal/text/units"
)

func TestTheSharesLeaveTheCollectorRoom(t *testing.T) {
	const writeBuffers = 3 // that the store may hold at once
	for _, memory := range []units.Size{minMemory, 150 * units.MiB, defaultMemory, 64 << 30} {
		s := (&Settings{Memory: memory}).shares()
		inUse := s.windows + s.buffers + s.cache + writeBuffers*s.writeBuffer
		if softLimit(int64(memory), 0, int64(inUse)) > int64(memory-programBytes) {
			t.Errorf("the shares of %v are %+v", memory, s)
		}
	}
}

func TestTheHeapGivesWayToWhatIsResidentOutsideIt(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct{ memory, outside, inUse, want int64 }{
		{440, -100, 100, 408}, {440, 90, 100, 350}, {440, 90, 300, 420}, {96, 56, 25, 57},
	} {
		if got := softLimit(c.memory*mib, c.outside*mib, c.inUse*mib) / mib; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
	if resident := residentBytes(); runtime.GOOS == "linux" && resident < mib {
		t.Errorf("%d bytes are resident", resident)
	}
}

func TestCacheSizeAndWriteBufferAreUpperBounds(t *testing.T) {
	unset := (&Settings{Memory: 150 * units.MiB}).shares()
	if s := (&Settings{Memory: 150 * units.MiB, CacheSize: units.MiB, WriteBuffer: units.MiB}).shares(); s.cache != units.MiB || s.writeBuffer != units.MiB {
		t.Errorf("low bounds gave %+v", s)
	}
	if s := (&Settings{Memory: 150 * units.MiB, CacheSize: 1 << 30, WriteBuffer: 1 << 30}).shares(); s != unset {
		t.Errorf("high bounds gave %+v, and none %+v", s, unset)
	}
}

func TestTheDefaultMemoryFitsTheControlGroup(t *testing.T) {
	const v2, v1 = "0::/a/b\n", "5:cpu:/other\n4:memory:/a/b\n0::/\n"
	for name, c := range map[string]struct {
		groups string
		limits map[string]string
		want   units.Size
	}{
		"no groups":       {"", nil, defaultMemory},
		"no limit":        {v2, map[string]string{"a/b/memory.max": "max"}, defaultMemory},
		"a high limit":    {v2, map[string]string{"a/b/memory.max": "536870912"}, defaultMemory},
		"a parent's":      {v2, map[string]string{"a/b/memory.max": "536870912", "a/memory.max": "268435456"}, 224 * units.MiB},
		"a tiny limit":    {v2, map[string]string{"a/b/memory.max": "1048576"}, minMemory},
		"version 1":       {v1, map[string]string{"memory/memory.limit_in_bytes": "268435456"}, 224 * units.MiB},
		"version 1, none": {v1, map[string]string{"memory/a/b/memory.limit_in_bytes": "9223372036854771712"}, defaultMemory},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for file, limit := range c.limits {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(limit + "\n")}
		}
		if got := memoryWithin(cgroupLimit(root)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
