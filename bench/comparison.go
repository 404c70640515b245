package main

import "context"

// payloadBytes is the size of every message.
const payloadBytes = 1024

// A comparison is one piece of work done by several contenders, whose runs are interleaved.
type comparison struct {
	// name selects it on the command line; work says in a phrase what is done.
	name, work string
	// messages is the size of one run at scale 1. A run should take a few seconds.
	messages int
	// growth marks one that compares Waybill with itself at another size. The name "growth" selects
	// those, and "peers" the rest.
	growth bool
	// once is for a run of minutes, which gets no warm-up and no repeat.
	once       bool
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
	peakMemory    = "peak memory MiB"
)

// A target bounds the ratio of two contenders' medians, or with no over the median itself. One of
// atLeast and atMost is set, or neither for a ratio that is only reported.
type target struct {
	unit, of, over  string
	atLeast, atMost float64
}

var comparisons []comparison

// register is called from the init function of a comparison's file.
func register(c comparison) { comparisons = append(comparisons, c) }
