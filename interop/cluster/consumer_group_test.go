package cluster_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
)

func TestAConsumerGroupKeepsItsPartitionsWhenItsNodeIsKilled(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), "kafka: {consumer_heartbeat_interval: 100ms}\n")
	_, err := kafkaAdmin(t, nodes[0]).CreateTopic(t.Context(), 4, 1, nil, "orders")
	must(t, err)
	var held, lost atomic.Int64
	count := func(counter *atomic.Int64, by int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			counter.Add(int64(by * len(topics["orders"])))
		}
	}
	join := func() {
		c, err := kgo.NewClient(
			kgo.SeedBrokers(nodes[0].Kafka, nodes[1].Kafka), kgo.SASL(plain.Auth{User: appUser, Pass: appSecret}.AsMechanism()),
			kgo.MetadataMinAge(100*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
			kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer(),
			kgo.OnPartitionsAssigned(count(&held, 1)), kgo.OnPartitionsRevoked(count(&held, -1)), kgo.OnPartitionsLost(count(&lost, 1)),
		)
		must(t, err)
		t.Cleanup(c.Close)
	}
	owner := nodes.awaitAgreement(t)["default"]
	survivor := clientOf(t, nodes.without(owner)[0], client.Options{})
	awaitStable := func(members int) (g client.Group) {
		eventually(t, fmt.Sprint("the group is stable with ", members), func() bool {
			g, _ = survivor.Group(t.Context(), "billing")
			return g.State == "stable" && len(g.Members) == members && (held.Load() == 4 || lost.Load() > 0)
		})
		return g
	}
	join()
	join()
	before := awaitStable(2)

	owner.Kill()
	// The group can become stable again only once both have been heard by the other node.
	join()
	if after := awaitStable(3); after.Protocol != "consumer" || after.Generation != before.Generation+1 || lost.Load() > 0 {
		t.Errorf("%+v became %+v, and %d partitions were lost", before, after, lost.Load())
	}
}
