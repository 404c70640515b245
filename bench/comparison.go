package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// payloadBytes is the size of every message.
const payloadBytes = 1024

// A comparison is one piece of work done by several contenders, whose runs are interleaved.
type comparison struct {
	// name selects it on the command line; work says in a phrase what is done.
	name, work string
	// messages is the size of one run at scale 1. A run should take a few seconds.
	messages   int
	contenders []contender
	targets    []target
}

// A contender is one side of a comparison.
type contender struct {
	name string
	// durability says when it syncs.
	durability string
	// start brings it up once for all its runs. stop ends what start began.
	start func(ctx context.Context) (run runner, stop func(), err error)
}

// A runner does the work once, on queues of its own, and fails unless it counts every message at
// the far end.
type runner func(ctx context.Context, messages int) (figures, error)

// figures maps a unit, such as perSecond, to what one run measured.
type figures map[string]float64

// The usual units.
const (
	perSecond     = "per second"
	p50Millis     = "p50 ms"
	p99Millis     = "p99 ms"
	cpuPerMillion = "server CPU s per million"
)

// A target bounds the ratio of two contenders' medians. One of atLeast and atMost is set, or
// neither for a ratio that is only reported.
type target struct {
	unit, of, over  string
	atLeast, atMost float64
}

var comparisons []comparison

// register is called from the init function of a comparison's file.
func register(c comparison) { comparisons = append(comparisons, c) }

// cpuTime is the user and system time that a process has used so far.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// The command's name may hold spaces, so fields are counted from its closing bracket.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	const userField, systemField, tick = 11, 12, 10 * time.Millisecond
	var total time.Duration
	for _, i := range []int{userField, systemField} {
		ticks, err := strconv.Atoi(fields[i])
		if err != nil {
			return 0, err
		}
		total += time.Duration(ticks) * tick
	}
	return total, nil
}
