package server

import (
	"cmp"

	"waybill/internal/broker"
	"waybill/internal/broker/log"
	"waybill/internal/buffers"
	"waybill/internal/core/ledger"
	"waybill/internal/observe/metrics"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
	"waybill/internal/store/tier"
	"waybill/internal/text/units"
)

const (
	defaultMemory = 440 * units.MiB
	minMemory     = 96 * units.MiB
	// fixedBytes is what does not shrink with the setting.
	fixedBytes = 64 * units.MiB
)

// memoryWithin is the default of Memory under a hard limit. It leaves an eighth for the kernel's
// buffers, and for the moments in which the process is over its aim.
func memoryWithin(limit units.Size) units.Size { return max(min(limit/8*7, defaultMemory), minMemory) }

// shares is how Memory is divided. What they leave is the collector's room to work in.
type shares struct{ windows, buffers, cache, compaction, writeBuffer, backup, archive units.Size }

func (s *Settings) shares() shares {
	share := func(atDefault units.Size) units.Size {
		return units.Size(float64(atDefault) * float64(s.Memory-fixedBytes) / float64(defaultMemory-fixedBytes))
	}
	var archive units.Size
	if s.Archive != "" {
		archive = share(tier.DefaultMemoryBytes)
	}
	var backup units.Size
	if s.backsUp() {
		backup = share(continuous.DefaultMemoryBytes)
	}
	return shares{
		backup:  backup,
		windows: share(96*units.MiB) - backup - archive*3/5,
		archive: archive,
		buffers: share(buffers.DefaultBytes),
		cache:   min(share(48*units.MiB)-archive*2/5, cmp.Or(s.CacheSize, s.Memory)),
		// It is borrowed from the cache, while a partition is being compacted.
		compaction: share(broker.DefaultCompactionBytes),
		// A larger one lengthens a restart, so it grows only if asked to.
		writeBuffer: min(share(pebble.DefaultMemTableBytes), cmp.Or(s.WriteBuffer, pebble.DefaultMemTableBytes)),
	}
}

// memory is what all namespaces and doors share.
type memory struct {
	shares     shares
	windows    *ledger.Pool
	cache      *log.Cache
	compaction *log.CompactionMemory
	// archive is nil without one.
	archive *tier.Archive
	// buffers is made once the store is open, whose disk it uses.
	buffers *buffers.Budget
}

func (s *Server) divideMemory() {
	shares := s.Settings.shares()
	s.memory = memory{shares: shares, windows: ledger.NewPool(int64(shares.windows)), cache: log.NewCache(int(shares.cache))}
	s.memory.compaction = log.NewCompactionMemory(int(shares.compaction), s.memory.cache)
	if s.Settings.CacheSize > shares.cache || s.Settings.WriteBuffer > shares.writeBuffer {
		s.Logger.Warn("cache_size or write_buffer is more than its share of memory, and the share applies: raise memory to use it all",
			"memory", s.Settings.Memory, "cache_size", shares.cache, "write_buffer", shares.writeBuffer)
	}
}

// openBuffers has slow transfers wait in the data directory, or without one in the temporary directory.
func (s *Server) openBuffers() {
	config := buffers.Config{Bytes: int(s.memory.shares.buffers), Logger: s.Logger}
	if store, ok := s.storage.(*embedded); ok {
		config.Dir, config.DiskShort = store.dir, store.diskShort
	}
	s.memory.buffers = buffers.New(config)
}

func (m *memory) use() metrics.MemoryUse {
	use := m.buffers.Use()
	all := metrics.MemoryUse{WaitingForBuffers: use.Waiting, SpooledBytes: use.DiskBytes, Parts: []metrics.MemoryPart{
		{Name: "buffers", Bytes: use.Bytes, ShareBytes: int64(m.shares.buffers)},
		{Name: "windows", Bytes: m.windows.Bytes(), ShareBytes: int64(m.shares.windows)},
		{Name: "cache", Bytes: int64(m.cache.Bytes()), ShareBytes: int64(m.shares.cache)},
	}}
	if m.archive != nil {
		all.Parts = append(all.Parts, metrics.MemoryPart{Name: "archive", Bytes: int64(m.archive.MemoryBytes()), ShareBytes: int64(m.shares.archive)})
	}
	return all
}
