package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"waybill/interop/workload"
)

var (
	faultCount  = flag.Int("faults", len(faults), "how many faults must strike")
	firstSeed   = flag.Uint64("seed", 1, "the seed of the first round; each later round has the next")
	reportFile  = flag.String("report", "", "append each round's counts and times to this file, as a line of JSON")
	evidenceDir = flag.String("evidence", os.TempDir(), "keep the logs, history and database of a round that fails under this directory")
)

const (
	// faultsPerRound bounds a history, and so what a failure takes to run again.
	faultsPerRound = 25
	shortestLease  = time.Second
)

// TestPromisesHoldInACluster gives each round a cluster of its own. The seed fixes the faults and the events, not the timing.
func TestPromisesHoldInACluster(t *testing.T) {
	t.Parallel()
	for i := 0; i*faultsPerRound < *faultCount; i++ {
		seed := *firstSeed + uint64(i)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			counts := &workload.Counts{}
			workload.Report(t, *reportFile, "cluster", seed, counts)
			t.Cleanup(func() { t.Log(counts) })
			config := workload.Config{Seed: seed, Parts: workload.DrawParts(seed), FollowKafkaMetadata: seed%4 < 2, Counts: counts}
			t.Log("parts", config.Parts)
			counts.Add(1, "rounds")
			for _, part := range config.Parts {
				counts.Add(1, "rounds with", part)
			}
			r := newRig(t, shortestLease, config)
			for _, f := range r.deal(min(faultsPerRound, *faultCount-i*faultsPerRound)) {
				if r.random.IntN(4) == 0 {
					r.note("provoked %s", r.Provoke(r.random))
				}
				r.suffer(f)
			}
			r.verify()
		})
	}
}

// deal repeats no fault until it has dealt them all.
func (r *rig) deal(count int) (dealt []fault) {
	for len(dealt) < count {
		for _, i := range r.random.Perm(len(faults)) {
			dealt = append(dealt, faults[i])
		}
	}
	return dealt[:count]
}

// keepEvidence runs once the load has stopped, and does nothing for a test that passed.
func (r *rig) keepEvidence(seed uint64) {
	if !r.t.Failed() {
		return
	}
	must(r.t, os.MkdirAll(*evidenceDir, 0o700))
	dir, err := os.MkdirTemp(*evidenceDir, fmt.Sprintf("waybill-cluster-seed-%d-", seed))
	must(r.t, err)
	r.t.Logf("seed %d failed, and its evidence is in %s", seed, dir)
	keep := func(name string, content []byte, err error) {
		if err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600)); err != nil {
			r.t.Logf("%s could not be kept: %v", name, err)
		}
	}
	keep("faults.log", []byte(strings.Join(r.journal, "\n")+"\n"), nil)
	for _, node := range r.nodes {
		node.Kill()
		log, err := os.ReadFile(filepath.Join(node.Dir, "waybill.log"))
		keep("node-"+strings.ReplaceAll(node.HTTP, ":", "-")+".log", log, err)
	}
	for i, server := range r.servers {
		server.Crash()
		log, err := os.ReadFile(filepath.Join(server.Dir(), "postgres.log"))
		keep(fmt.Sprintf("postgres-%d.log", i), log, err)
	}
	if r.Load != nil {
		must(r.t, r.SaveHistory(filepath.Join(dir, "history.json")))
	}
	must(r.t, os.CopyFS(filepath.Join(dir, "primary"), os.DirFS(filepath.Join(r.hosts[r.primary].Dir(), "data"))))
}
