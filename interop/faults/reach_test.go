package faults_test

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"waybill/internal/broker"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
	"waybill/interop/workload"
)

// The victim says what it has reached, a line each time. It knows from its stacks, its rows and its files.

var reachedLine = regexp.MustCompile(`(?m)^victim: reached (.*)\n`)

func reach(mechanism string) { fmt.Println("victim: reached", mechanism) }

const (
	bulkFileSwept  = "bulk files removed by the sweeper"
	bulkValueMoved = "values moved out of sparse bulk files"
	faultDuring    = "faults during "
	recoveryWith   = "starts that found "
)

// activity is under way while a goroutine is inside its function. If that is renamed, a long soak fails for not reaching it.
type activity string

const (
	compacting     activity = "the compaction of a topic"
	startingUp     activity = "start-up"
	tidying        activity = "retention or clean-up"
	sweeping       activity = "a sweep of bulk files"
	erasing        activity = "the removal of erased events"
	scrubbing      activity = "the scrubbing of files"
	archiving      activity = "archiving"
	movingBindings activity = "the move of format 1's bindings"
)

var functionOf = map[activity]string{
	compacting:                           "broker/log.(*pass).run",
	tidying:                              "broker.(*engine).tidyUp",
	sweeping:                             "store/pebble.(*collector).collect",
	erasing:                              "broker.(*Namespace).Erase",
	scrubbing:                            "broker.(*Namespace).Scrub",
	archiving:                            "store/tier.(*Store).Advance",
	movingBindings:                       "broker/catalog.(*Catalog).MoveBindings",
	startingUp:                           "internal/server.Start",
	"a redrive":                          "broker/delivery.Records.Redrive",
	"a source's commit":                  "bridge.(*Sink).publish",
	"a snapshot for the backup":          "store/continuous.(*Shipper).snapshot",
	"a flush or compaction of the store": "pebble/v2.(*DB).runCompaction",
}

// activityAt remembers the activity, or else "", of each program counter that has been seen.
var activityAt sync.Map

func activitiesOf(stack []uintptr) (found []activity) {
	for _, pc := range stack {
		known, is := activityAt.Load(pc)
		if !is {
			known = activity("")
			frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
			for a, function := range functionOf {
				if strings.HasSuffix(frame.Function, function) {
					known = a
				}
			}
			activityAt.Store(pc, known)
		}
		if a := known.(activity); a != "" {
			found = append(found, a)
		}
	}
	return found
}

func isCalledBy(a activity) bool {
	var stack [64]uintptr
	return slices.Contains(activitiesOf(stack[:runtime.Callers(0, stack[:])]), a)
}

func activitiesUnderWay() (found []activity) {
	for {
		stacks := make([]runtime.StackRecord, runtime.NumGoroutine()+32)
		if n, ok := runtime.GoroutineProfile(stacks); ok {
			for i := range n {
				found = append(found, activitiesOf(stacks[i].Stack())...)
			}
			slices.Sort(found)
			return slices.Compact(found)
		}
	}
}

// isUnderWay is true of nil.
func (a *activity) isUnderWay() bool { return a == nil || slices.Contains(activitiesUnderWay(), *a) }

func reportActivities() {
	for _, a := range activitiesUnderWay() {
		reach(faultDuring + string(a))
	}
}

var rowsOfInterest = map[rows.Kind]string{
	rows.LaneEntry:       "parked pages",
	rows.Postings:        "an index of parked keys",
	rows.Cursor:          "an unfinished replay",
	rows.Cleanup:         "clean-up to do",
	rows.Pin:             "pinned chunks",
	rows.DeadMarker:      "dead letters",
	rows.OpenTransaction: "an open Kafka transaction",
	rows.IndexBlock:      "a key index of the log",
}

// inspectRows reports what the last life left, and may verify every row as "waybill check" does.
func inspectRows(ctx context.Context, db store.Database, verify bool) error {
	snapshot, err := db.Snapshot(ctx, broker.DefaultNamespace)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	for kind, name := range rowsOfInterest {
		found, err := snapshot.Scan(ctx, store.Range{From: kind.All(), To: kind.All().End(), MaxRows: 1})
		if err != nil {
			return err
		} else if len(found) > 0 {
			reach(recoveryWith + name)
		}
	}
	if verify {
		_, err = broker.Check(ctx, snapshot)
	}
	return err
}

// lookForEverything gives each mechanism a count of zero, but for those that a part counts for itself.
func lookForEverything(counts *workload.Counts) {
	for a := range functionOf {
		counts.Reached(0, faultDuring+string(a))
	}
	for _, name := range rowsOfInterest {
		counts.Reached(0, recoveryWith+name)
	}
	for _, part := range workload.Parts {
		counts.Reached(0, roundsWith, part)
	}
	for _, stage := range migrationStages {
		counts.Reached(0, faultsThatLeft, stage)
	}
	for _, name := range []string{bulkFileSwept, bulkValueMoved, objectsArchived, objectsRead, objectsDeleted, pointsVerified, disksReplaced, faultsInParking} {
		counts.Reached(0, name)
	}
}
