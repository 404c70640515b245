package faults_test

import (
	"flag"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
	"waybill/internal/store/pebble"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

var releasedProgram = flag.String("release", "", "the first release's program; by default it is built from git")

var release = sync.OnceValues(func() (string, error) {
	if *releasedProgram != "" {
		return *releasedProgram, nil
	}
	built, err := harness.BuildRelease(harness.ReleasedCommit)
	return built.Program, err
})

// stage is how far the migration from format 1 has come.
type stage string

const (
	unmarked stage = "a directory marked as format 1"
	unmoved  stage = "format 1's bindings unmoved"
	unparked stage = "format 1's backlog unparked"
	migrated stage = "migrated"

	faultsThatLeft  = "faults that left"
	faultsInParking = "faults while a server that had started was parking format 1's backlog"
	// mostOpenPages is well above what a window holds, and well below the backlog.
	mostOpenPages = 12
)

var migrationStages = []stage{unmarked, unmoved, unparked}

// startRelease serves the machine's ports with the first release. The function kills that, and gives the machine its directory.
func (m *machine) startRelease() (handOver func()) {
	program, err := release()
	must(m.t, err)
	w := harness.StartForTest(m.t, harness.Options{Program: program, Settings: "write_buffer: 256KiB\n"})
	m.doors = workload.DoorsOf(w)()
	return func() {
		w.Kill()
		must(m.t, os.Rename(w.DataDir, m.data()))
	}
}

// migrate crashes the server until its migration is over, or for a quarter of the round.
func (r *round) migrate() {
	for at := unmarked; at != migrated && r.faults < faultsPerRound/4; {
		p := r.drawPlan()
		switch p.Verify = false; {
		case at == unmarked:
			p.First = order{StrikeAfter: 1 + r.random.Int64N(6)}
		case at == unmoved && r.random.IntN(3) > 0:
			p.First = order{StrikeAfter: 1 + r.random.Int64N(2), During: movingBindings, Within: 2 * time.Second}
		default:
			p.First = order{StrikeAfter: 20 + r.random.Int64N(70)}
		}
		r.boot(p)
		r.awaitFault(p, inMigration, true)
		if at = r.machine.migrationStage(); at != migrated {
			r.Counts.Reached(1, faultsThatLeft, at)
		}
		if at == unparked && !strings.Contains(r.machine.Log(), faultDuring+string(startingUp)) {
			r.Counts.Reached(1, faultsInParking)
		}
	}
}

// migrationStage reads a copy of the directory.
func (m *machine) migrationStage() stage {
	ctx, memory := m.t.Context(), vfs.NewMem()
	_, err := vfs.Clone(vfs.Default, memory, m.data(), "data")
	must(m.t, err)
	db, err := pebble.Open("data", pebble.Options{FS: memory, MustExist: true})
	must(m.t, err)
	defer db.Close()
	format, err := db.Format(ctx, "")
	must(m.t, err)
	snapshot, err := db.Snapshot(ctx, broker.DefaultNamespace)
	must(m.t, err)
	defer snapshot.Close()
	all := func(kind rows.Kind) []store.Row {
		found, err := snapshot.Scan(ctx, store.Range{From: kind.All(), To: kind.All().End(), MaxRows: math.MaxInt16})
		must(m.t, err)
		return found
	}
	if format == 1 {
		return unmarked
	} else if len(all(rows.Binding)) == 0 {
		return unmoved
	}
	open := map[uint32]int{}
	for _, marker := range all(rows.OpenMarker) {
		subscription := rows.Key(marker.Key).Owner()
		if open[subscription]++; open[subscription] > mostOpenPages {
			return unparked
		}
	}
	return migrated
}
