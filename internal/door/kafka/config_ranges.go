package kafka

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// configRanges holds the values that Kafka takes. They are kept to even where a config has no effect,
// so that a program which works here also works there.
var configRanges = map[string]func(string) bool{
	maxDecompressedSize:  between(1, math.MaxInt32-8),
	timestampType:        oneOf(createTime, logAppendTime),
	timestampAfterMaxMs:  atLeast(0),
	timestampBeforeMaxMs: atLeast(0),

	"compression.type":                        oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
	"compression.gzip.level":                  oneOf("-1", "1", "2", "3", "4", "5", "6", "7", "8", "9"),
	"compression.lz4.level":                   between(1, 17),
	"compression.zstd.level":                  between(-131072, 22),
	"file.delete.delay.ms":                    atLeast(0),
	"flush.messages":                          atLeast(1),
	"flush.ms":                                atLeast(0),
	"follower.replication.throttled.replicas": replicaList.MatchString,
	"index.interval.bytes":                    atLeast(0),
	"leader.replication.throttled.replicas":   replicaList.MatchString,
	"local.retention.bytes":                   atLeast(-2),
	"local.retention.ms":                      atLeast(-2),
	"min.insync.replicas":                     atLeast(1),
	"segment.bytes":                           atLeast(14), // Kafka 3's, since test set-ups often ask for tiny segments
	"segment.index.bytes":                     atLeast(4),
	"segment.jitter.ms":                       atLeast(0),
	"segment.ms":                              atLeast(1),
}

// replicaList is a star, or pairs of partition and broker.
var replicaList = regexp.MustCompile(`^(\*|(\d+:\d+)?( *, *(\d+:\d+)?)*)$`)

func inRange(name string, kind kmsg.ConfigType, value string) bool {
	if kind == kmsg.ConfigTypeBoolean {
		return strings.EqualFold(value, "true") || strings.EqualFold(value, "false")
	}
	allows, limited := configRanges[name]
	return !limited || allows(value)
}

func oneOf(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, value) }
}

func atLeast(least float64) func(string) bool { return between(least, math.Inf(1)) }

func between(least, most float64) func(string) bool {
	return func(value string) bool {
		n, err := strconv.ParseFloat(value, 64)
		return err == nil && n >= least && n <= most
	}
}
