package kafka

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	wire "waybill/internal/door/kafka/kafkatest"
)

// liveObjects is steadier than a count of bytes, which the store's few large buffers would swamp.
func liveObjects() int64 {
	var stats runtime.MemStats
	liveBytes()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapObjects)
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	const rounds = 500
	produceOnce := func(r *rig, c *wire.Conn, topic string) {
		id := wire.Do[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{}).ProducerID
		r.wantCode("produce", c.Produced(wire.Produce(topic, 0, wire.Batch(wire.From(id, 0, 0), "x"))).ErrorCode, "NONE")
	}
	for kind, churn := range map[string]struct {
		user  string
		round func(r *rig, c *wire.Conn, name string)
	}{
		"topics": {"ad=min", func(r *rig, c *wire.Conn, name string) {
			metadataOf(c, name)
			produceOnce(r, c, name)
			c.Fetched(wire.Fetch(name, 0, 0))
			c.Committed(wire.Commit("billing", name, 0, 1))
			r.wantCode("delete", wire.Do[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}}).Topics[0].ErrorCode, "NONE")
		}},
		"groups": {"ad=min", func(r *rig, c *wire.Conn, name string) {
			c.Committed(wire.Commit(name, "orders", 0, 0))
			id := wire.Do[*kmsg.JoinGroupResponse](c, wire.Join(name, "", "orders")).MemberID
			r.wantCode("join", wire.Do[*kmsg.JoinGroupResponse](c, wire.Join(name, id, "orders")).ErrorCode, "NONE")
			wire.Do[kmsg.Response](c, &kmsg.LeaveGroupRequest{Group: name, MemberID: id})
			r.wantCode("delete", wire.Do[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{name}}).Groups[0].ErrorCode, "NONE")
		}},
		"producers": {"ad=min", func(r *rig, c *wire.Conn, _ string) { produceOnce(r, c, "orders") }},
		"connections": {"ad=min", func(r *rig, _ *wire.Conn, _ string) {
			poll := wire.Fetch("orders", 0, 0)
			poll.MinBytes, poll.MaxWaitMillis = 1, 300_000
			c := (&rig{TB: withoutCleanup{r}, address: r.address}).dialAs("consumer")
			c.Send(poll)
			c.Close()
		}},
		"reads of an unknown namespace": {"tenant", func(_ *rig, c *wire.Conn, _ string) {
			wire.Do[kmsg.Response](c, &kmsg.ListGroupsRequest{})
			c.Fetched(wire.Fetch("orders", 0, 0))
		}},
	} {
		t.Run(kind, func(t *testing.T) {
			clock := brokertest.NewClock()
			registry := broker.NewRegistry(brokertest.OpenDB(t, vfs.NewMem()).Opener, broker.Options{Now: clock.Now, CacheBytes: 1}, nil)
			t.Cleanup(func() { _ = registry.Close() })
			r := newRig(t, Config{Directory: registry, Users: testUsers(t)})
			c := r.dialAs(churn.user)
			play := func(from, to int) {
				for i := from; i < to; i++ {
					churn.round(r, c, fmt.Sprint("churned-", i))
				}
				r.until("the other connections end", func() bool { return r.connections() == 1 })
				// That is longer than records and producers are kept.
				clock.Advance(8 * 24 * time.Hour)
				r.check(r.ns.Tick(t.Context()))
				r.check(r.ns.Tick(t.Context()))
			}
			play(0, 20)
			objects, goroutines := liveObjects(), runtime.NumGoroutine()
			play(20, 20+rounds)
			r.until("the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines+10 })
			grown := liveObjects() - objects
			if grown >= rounds {
				t.Errorf("%d rounds left %d objects", rounds, grown)
			}
		})
	}
}

// withoutCleanup keeps the test from holding on to every connection.
type withoutCleanup struct{ testing.TB }

func (withoutCleanup) Cleanup(func()) {}
