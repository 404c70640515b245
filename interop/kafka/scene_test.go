// Package kafka tests the Kafka door of the built program with real clients, beside Apache Kafka.
package kafka

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// scenarios do not say what is right. Apache Kafka does: each must see the same on both servers.
var scenarios = map[string]func(*scene){
	"records":        recordsComeBackExact,
	"acks":           acksLevels,
	"bad-batches":    badBatches,
	"idempotence":    idempotentProducer,
	"fetch":          fetchLimits,
	"long-poll":      longPoll,
	"list-offsets":   offsetsByTime,
	"epochs":         leaderEpochs,
	"versions":       apiVersions,
	"metadata":       metadataAndAutoCreation,
	"topics":         topicAdmin,
	"configs":        topicConfigs,
	"delete-records": deleteRecords,
	"bad-creations":  badCreations,
	"bad-growth":     badGrowth,
	"bad-deletions":  badDeletions,
	"bad-configs":    badConfigs,
	"config-ranges":  configRanges,
	"bad-produces":   badProduces,
	"bad-reads":      badReads,
	"bad-metadata":   badMetadata,
	"append-time":    appendTime,
	"record-limits":  recordLimits,
	"api-table":      apiTable,
	"log-dirs":       logDirs,
	"topic-pages":    topicPages,
	"cluster":        clusterScreen,
	"no-security":    withoutSecurity,
	"replicas":       replicasStayPut,
	"rebalance":      rebalanceRounds,
	"bad-joins":      badJoins,
	"static":         staticMembers,
	"timeouts":       silentMembers,
	"commits":        offsetCommits,
	"group-admin":    groupAdmin,

	"compaction":      compactedLog,
	"tombstones":      expiringTombstones,
	"compact-configs": compactionConfigs,

	"txn-older":      olderTransactions,
	"txn-newer":      newerTransactions,
	"txn-fencing":    fencedProducers,
	"txn-timeouts":   timedOutTransactions,
	"txn-reads":      stableReads,
	"txn-offsets":    offsetsInTransactions,
	"txn-admin":      transactionAdmin,
	"txn-java":       javaTransactions,
	"txn-librdkafka": librdkafkaTransactions,

	"join-errors":        joinErrorOrder,
	"bad-group-requests": badGroupRequests,
	"bad-beats":          badConsumerHeartbeats,
	"consumer-handover":  consumerHandover,
	"consumer-timeout":   consumerRebalanceTimeout,
	"consumer-static":    consumerStaticMembers,
	"consumer-topics":    consumerTopics,
	"consumer-offsets":   consumerOffsets,
	"consumer-migration": consumerMigration,

	"resume": resumeSeekAndReset,

	"share-acks":       shareAcknowledgements,
	"share-sessions":   shareSessions,
	"share-locks":      shareLocks,
	"share-members":    shareMembership,
	"share-offsets":    shareOffsets,
	"share-configs":    shareConfigs,
	"share-java":       shareClient(shareWithJava),
	"share-franz-go":   shareClient(shareWithFranz),
	"share-librdkafka": shareClient(shareWithConfluent),
}

func TestSameAsApacheKafka(t *testing.T) {
	t.Parallel()
	kafka := peers.StartKafkaForTest(t, peers.KafkaOptions{Properties: []string{"log.cleaner.backoff.ms=100"}})
	waybill := harness.StartForTest(t, harness.Options{})
	for name, play := range scenarios {
		t.Run(name, func(t *testing.T) {
			see := func(address string) []string {
				s := newScene(t, address, name)
				play(s)
				return s.seen
			}
			want := see(kafka.Addr)
			t.Logf("Apache Kafka:\n%s", strings.Join(want, "\n"))
			got := see(waybill.Kafka)
			if len(want) == 0 || len(got) != len(want) {
				t.Fatalf("Apache Kafka made %d observations and Waybill %d", len(want), len(got))
			}
			for i := range want {
				if got[i] != want[i] {
					t.Errorf("\nApache Kafka: %s\nWaybill:      %s", want[i], got[i])
				}
			}
		})
	}
}

// scene is one test's use of one server. Its topic and its group are both called name.
type scene struct {
	*testing.T
	ctx           context.Context
	address, name string
	login         []kgo.Opt
	admin         *kadm.Client
	conn          *wire.Conn
	seen          []string
}

func newScene(t *testing.T, address, name string, login ...kgo.Opt) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), 4*wire.Patience)
	t.Cleanup(cancel)
	s := &scene{T: t, ctx: ctx, address: address, name: name, login: login, conn: wire.Dial(t, address)}
	s.admin = kadm.NewClient(s.client())
	return s
}

func (s *scene) see(what string, values ...any) {
	s.seen = append(s.seen, what+": "+strings.TrimSpace(fmt.Sprintln(values...)))
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) client(opts ...kgo.Opt) *kgo.Client {
	s.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(s.address), kgo.DefaultProduceTopic(s.name), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, s.login, opts)...)
	s.check(err)
	s.Cleanup(client.Close)
	return client
}

func (s *scene) until(what string, happened func() bool) {
	s.Helper()
	for !happened() {
		select {
		case <-s.ctx.Done():
			s.Fatalf("gave up waiting until %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// createTopic also waits until the partitions are served, which Kafka does only a moment later.
func (s *scene) createTopic(partitions int32) [16]byte {
	s.Helper()
	created, err := s.admin.CreateTopic(s.ctx, partitions, 1, nil, s.name)
	s.check(err)
	for p := range partitions {
		s.until("the partition is served", func() bool { return s.conn.Fetched(wire.Fetch(s.name, p, 0)).ErrorCode == 0 })
	}
	return created.ID
}

// awaitCoordinator waits for Kafka to make and load its offsets topic.
func (s *scene) awaitCoordinator() {
	s.Helper()
	s.until("the group has a coordinator", func() bool {
		found := wire.Do[*kmsg.FindCoordinatorResponse](s.conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: s.name})
		return found.ErrorCode == 0 && wire.Do[*kmsg.OffsetFetchResponse](s.conn, &kmsg.OffsetFetchRequest{Version: 7, Group: s.name}).ErrorCode == 0
	})
}

// write stores one batch in partition 0.
func (s *scene) write(values ...string) {
	s.Helper()
	s.check(kerr.ErrorForCode(s.conn.Produced(wire.Produce(s.name, 0, wire.Batch(nil, values...))).ErrorCode))
}

func (s *scene) poll(client *kgo.Client, count int) (records []*kgo.Record) {
	s.Helper()
	for len(records) < count {
		fetches := client.PollRecords(s.ctx, count-len(records))
		s.check(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func values(records []*kgo.Record) (out []string) {
	for _, r := range records {
		out = append(out, string(r.Value))
	}
	return out
}
