package faults_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/server"
	"waybill/internal/store/archive"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/backup"
	"waybill/internal/text/units"
)

// The victim is the real server, in a second process of this test program. It differs from
// "waybill serve" in its file system and its clock, and it takes orders on standard input.

const (
	planVariable = "FAULTS_VICTIM_PLAN"
	readyLine    = "victim: ready"
	tidiedLine   = "victim: tidied"
	struckLine   = "victim: struck at"
)

// plan describes one life of the victim.
type plan struct {
	Data   string
	Listen map[string]string
	Seed   uint64
	// Ending is what a strike does. Any but a kill needs the disk to be simulated.
	Ending ending
	// SurvivingPercent is how much of what was not synced outlives a power loss.
	SurvivingPercent int
	// IgnoresSyncs plants a disk that only says that it has synced.
	IgnoresSyncs bool
	// First is carried out before the server starts.
	First       order
	ClockOffset time.Duration
	// Both of these vary the order in which things happen. The first saves time, and the second costs it.
	IsSingleThreaded, HasTinyCache bool
	// Archive has no endpoint if there is none.
	Archive archive.Options
	// Verify checks that the recovered rows agree with each other, before the victim says that it is ready.
	Verify bool
}

// order is one line of standard input.
type order struct {
	// StrikeAfter, if positive, is a number of disk operations from now.
	StrikeAfter int64
	// During, if set, has only the operations count that come while that is under way. It holds for Within, or until Tidy is done.
	During      activity
	Within      time.Duration
	ClockOffset *time.Duration
	// Tidy runs compaction, retention and archiving now, which a life is mostly too short to see.
	Tidy bool
	// Stop is SIGTERM.
	Stop bool
}

func TestMain(m *testing.M) {
	text := os.Getenv(planVariable)
	if text == "" {
		debug.SetGCPercent(400)
		// These tests wait more than they compute. The command line can still say otherwise.
		if err := flag.Set("test.parallel", "4"); err != nil {
			panic(err)
		}
		os.Exit(m.Run())
	}
	var p plan
	err := json.Unmarshal([]byte(text), &p)
	if err == nil {
		err = p.live(context.Background())
	}
	fmt.Println("victim: ended:", err)
	os.Exit(1)
}

func (p plan) live(ctx context.Context) error {
	disk, err := newFaultyDisk(p)
	if err != nil {
		return err
	}
	vfs.Default = disk
	disk.aim(p.First)
	var offset atomic.Int64
	offset.Store(int64(p.ClockOffset))

	settings := server.DefaultSettings()
	settings.Data, settings.Listen = disk.dir, p.Listen
	settings.Logger = slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelError}))
	settings.Clock = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	// These are small so that a short life has flushes, compactions, paging and reads of the disk.
	settings.WriteBuffer, settings.CacheSize, settings.Window = 256*units.KiB, 4*units.MiB, 200
	if p.HasTinyCache {
		settings.CacheSize = 64 * units.KiB
	}
	if p.Ending == syncFailed {
		settings.ShutdownTimeout = time.Second
	}
	if p.Archive.Endpoint != "" {
		// The least memory gives the smallest objects.
		settings.Archive, settings.ArchiveAccess, settings.Memory = archivetest.URL, p.Archive, 96*units.MiB
		settings.Backup.Retention = 8 * time.Second
	}

	s, err := server.Start(ctx, settings)
	if err != nil {
		return errors.Join(err, disk.leave())
	}
	if err := inspectRows(ctx, s.Directory.(backup.Source).Database(), p.Verify); err != nil && !disk.hasFailed.Load() {
		return fmt.Errorf("after recovery: %w", err)
	} else if err != nil {
		return errors.Join(s.Close(), disk.leave())
	}
	ns, err := s.Directory.Namespace(ctx, broker.DefaultNamespace)
	if err != nil {
		return errors.Join(err, s.Close(), disk.leave())
	}
	fmt.Println(readyLine)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			var o order
			if err := json.Unmarshal(lines.Bytes(), &o); err != nil {
				panic(err)
			}
			if o.ClockOffset != nil {
				offset.Store(int64(*o.ClockOffset))
			}
			disk.aim(o)
			if o.Tidy {
				go func() {
					_ = ns.Tick(ctx) // The strike is meant to cut it short.
					disk.awaited.Store(nil)
					fmt.Println(tidiedLine)
				}()
			}
			if o.Stop {
				go func() { _ = s.Close() }() // Its error is given again below.
			}
		}
	}()
	<-s.Done()
	return errors.Join(s.Close(), disk.leave())
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
