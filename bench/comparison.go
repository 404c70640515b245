package main

import (
	"context"
	"time"
)

// payloadBytes is the size of every message that is not part of a keyedLoad.
const payloadBytes = 1024

// comparisons lists them all, in the order in which they run.
var comparisons = append([]comparison{
	compareClient(),
	compareClientGrants(),
	compareClientFanout(),
	compareClientOrdered(),
	comparePython(),
	compareTypeScript(),
	compareAMQP(),
	compareAMQPFanout(),
	compareAMQPConfirm(),
	compareKafka(),
	compareKafkaSmallBatches(),
	compareLatency(),
	compareShare(),
	compareTransactions("kafka-transactions-1", 1),
	compareTransactions("kafka-transactions-8", 8),
	compareSQS(),
	compareSNS(),
	compareFilters(),
	comparePush(),
	comparePostgres(),
	compareSource("source-kafka", "drain a backlog from 4 partitions of Apache Kafka through a group", 500_000, startKafkaUpstream),
	compareSource("source-rabbitmq", "drain a backlog from a RabbitMQ quorum queue, with prefetch 1,000 and message ids", 100_000, startRabbitUpstream),
	compareFootprint(),

	compareBacklog(),
	compareDrain(),
	compareBehind(delayedEvents),
	compareBehind(oneBlockedKey),
	compareBehind(manyBlockedKeys),
	compareBehind(lowerPriority),
	compareOutage("default", "", 512),
	compareOutage("small", "memory: 150MiB", 200),
	compareFairness(),
	compareIsolation(),
	compareQuotas(),
	compareSubscriptions(),
	compareBindings(),
	compareAMQPConnections(),
	compareDashboard(),
	compareLevelling(),
	compareCompaction(),
	compareKeySearch(),
	compareKeyIndexSpeed(),
	compareKeyIndexDisk(),
	compareCost(),
	compareArchiveSmallDisk(),
	compareArchiveColdRead(),
	compareArchiveCPU("archive-cpu", "publish, receive and ack with the Go client", pacedByClient),
	compareArchiveCPU("archive-cpu-kafka", "produce and fetch with a Kafka client", pacedByKafka),
}, compareMemory()...)

// A comparison is one piece of work done by several contenders, whose runs are interleaved.
type comparison struct {
	// name selects it on the command line; work says in a phrase what is done.
	name, work string
	// family, if set, is a name that selects it along with the other cases of the same question.
	family string
	// messages is the size of one run at scale 1. A run should take a few seconds.
	messages int
	// growth marks one that compares Waybill with itself at another size. The name "growth" selects
	// those, and "peers" the rest.
	growth bool
	// once is for a run of minutes, which gets no warm-up and no repeat.
	once bool
	// timeout bounds a run, if runTimeout is too short for it.
	timeout time.Duration
	// alternate reverses the contenders' order in every other round, so that none always goes first.
	alternate  bool
	contenders []contender
	targets    []target
}

// A contender is one side of a comparison.
type contender struct {
	name string
	// durability says when it syncs.
	durability string
	start      starter
	// startProgram, if set, gives the start of the same contender on another build of Waybill.
	startProgram func(program string) starter
}

// A starter brings a contender up once for all its runs. stop ends what it began.
type starter func(ctx context.Context) (run runner, stop func(), err error)

// A runner does the work once, on queues of its own, and fails unless it counts every message at
// the far end.
type runner func(ctx context.Context, messages int) (figures, error)

// figures maps a unit, such as perSecond, to what one run measured. A latency is infinite for a side
// that did not keep the rate.
type figures map[string]float64

// The usual units.
const (
	perSecond     = "per second"
	p50Millis     = "p50 ms"
	p99Millis     = "p99 ms"
	cpuPerMillion = "server CPU s per million"
	// clientCPUPerMillion is this process's, which shares the cores with the server.
	clientCPUPerMillion = "client CPU s per million"
	peakMemory          = "peak memory MiB"
)

// A target bounds the ratio of two contenders' medians, or with no over the median itself. One of
// atLeast and atMost is set, or neither for a ratio that is only reported.
type target struct {
	unit, of, over  string
	atLeast, atMost float64
	// or, if set, is a second way to meet the target.
	or *target
}
