// Package faults_test holds the server to its promises while faults strike. docs/reliability.md has the method.
package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"waybill/interop/workload"
)

var (
	faults    = flag.Int("faults", faultsPerRound, "how many times the server must crash")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first round; each later round has the next")
	report    = flag.String("report", "", "a file to which each round appends its counts, as a line of JSON")
	evidence  = flag.String("evidence", os.TempDir(), "where a round that fails leaves its data, logs and history")
)

const (
	// faultsPerRound bounds a history, and so what a failure takes to run again.
	faultsPerRound = 50
	// longSoak is the number of faults from which a run must reach every mechanism.
	longSoak = 2000

	roundsWith = "rounds with"
)

// round is one data directory's life. The seed fixes the parts, the faults and the events, but not the timing.
type round struct {
	*workload.Load
	t       *testing.T
	machine *machine
	random  *rand.Rand
	counts  *workload.Counts
	// archive is nil in a round that has none.
	archive *archived
	faults  int
}

func TestPromisesHoldThroughCrashes(t *testing.T) {
	t.Parallel()
	total := &workload.Counts{}
	t.Cleanup(func() {
		t.Log(total)
		if unreached := total.Unreached(); *faults >= longSoak && len(unreached) > 0 {
			t.Errorf("never reached: %q", unreached)
		}
	})
	for i := 0; i*faultsPerRound < *faults; i++ {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			r := &round{t: t, random: rand.New(rand.NewPCG(seed, 0)), counts: &workload.Counts{}}
			workload.Report(t, *report, "directory", seed, r.counts)
			t.Cleanup(func() { total.AddRound(workload.Round{Counts: r.counts.All()}) })
			lookForEverything(r.counts)
			r.machine = newMachine(t)
			defer r.keepEvidence(seed)
			r.begin(seed)
			r.run()
		})
	}
}

// begin starts the server and the load. The first seed has everything that a round can have.
func (r *round) begin(seed uint64) {
	config := workload.Config{Seed: seed, Doors: r.machine.addresses, Parts: workload.DrawParts(seed), Counts: r.counts}
	hasArchive, migrates := r.random.IntN(6) == 0 || seed == 1, r.random.IntN(6) == 0 || seed == 1
	if migrates && !config.Has(workload.Backlog) {
		config.Parts = append(config.Parts, workload.Backlog)
	}
	r.t.Logf("parts %v, archive %t, migration %t", config.Parts, hasArchive, migrates)
	r.counts.Add(1, "rounds")
	for _, part := range config.Parts {
		r.counts.Reached(1, roundsWith, part)
	}
	if hasArchive {
		r.startArchive()
	}
	if migrates {
		handOver := r.machine.startRelease()
		r.Load = workload.New(r.t, config)
		r.StartConsumers()
		r.StartProducers()
		r.StartParts(workload.Backlog)
		r.AwaitConfirms(10)
		handOver()
		r.migrate()
		r.start()
		r.StartParts(r.Parts...)
		r.AwaitConfirms(2)
	} else {
		r.machine.start()
		r.Load = workload.New(r.t, config)
		r.Start()
	}
	if hasArchive {
		archiveEverything(r.machine, r.Load)
	}
}

func (r *round) run() {
	r.kill()
	for r.faults < faultsPerRound {
		r.liveAndCrash()
	}
	// No crash follows, so the server must get over these by itself.
	r.start()
	for _, trouble := range slices.Concat(networkTroubles[r.Seed%4:], networkTroubles)[:2] {
		r.AwaitConfirms(2, doors...)
		r.troubleNetwork(trouble)
	}
	r.AwaitConfirms(2)
	r.Drain()
	if r.archive != nil {
		r.loseDisk()
	}
	if r.Has(workload.Erasure) {
		r.kill()
		r.searchForErased()
		r.start()
	}
	r.Verify()
	r.kill()
	r.machine.start() // which verifies every row
}

// start and kill are for the lives that no fault ends, and are not counted.
func (r *round) start() {
	r.machine.start()
	r.Network.Hold(false)
}

func (r *round) kill() {
	r.machine.Kill()
	r.machine.awaitEnd(nil)
	r.countLife()
}

func (r *round) keepEvidence(seed uint64) {
	if !r.t.Failed() || r.Load == nil {
		return
	}
	if r.machine.Process != nil {
		r.machine.Kill()
	}
	must(r.t, os.MkdirAll(*evidence, 0o700))
	dir, err := os.MkdirTemp(*evidence, fmt.Sprintf("soak-seed-%d-", seed))
	must(r.t, err)
	must(r.t, os.CopyFS(dir, os.DirFS(r.machine.dir)))
	must(r.t, r.SaveHistory(filepath.Join(dir, "history.json")))
	if r.machine.archive != nil {
		for name, content := range r.machine.archive.Objects() {
			path := filepath.Join(dir, "archive", name)
			must(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
			must(r.t, os.WriteFile(path, content, 0o600))
		}
	}
	r.t.Logf("seed %d failed after %d faults; its data, the log of each life and the history are in %s", seed, r.faults, dir)
}
