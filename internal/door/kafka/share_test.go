package kafka

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/buffers"
	"waybill/internal/core/route"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

const workers = "workers"

// shareRig is a rig whose clock stands still.
type shareRig struct {
	*rig
	clock *brokertest.Clock
}

func newShareRig(t testing.TB, cfg Config) shareRig {
	clock := brokertest.NewClock()
	cfg.Directory = brokertest.NewRegistry(t, broker.Options{Now: clock.Now})
	return shareRig{newRig(t, cfg), clock}
}

func (r shareRig) pass(d time.Duration) {
	r.clock.Advance(d)
	r.check(r.ns.Tick(r.Context()))
}

func (r shareRig) sees(what, got, want string) {
	r.Helper()
	if got != want {
		r.Fatalf("%s:\n got: %s\nwant: %s", what, got, want)
	}
}

func (r shareRig) member(id, topic string) *wire.ShareMember {
	r.Helper()
	m := &wire.ShareMember{Conn: r.dial(), Group: workers, ID: id}
	r.wantCode("joining", m.Beat(topic).ErrorCode, "NONE")
	return m
}

func (r shareRig) write(topic string, partition int32, values ...string) {
	r.Helper()
	r.wantCode("a produce", r.dial().Produced(wire.Produce(topic, partition, wire.Batch(nil, values...))).ErrorCode, "NONE")
}

func (r shareRig) publish(topic string, events ...event.Event) {
	r.Helper()
	_, err := r.ns.Publish(r.Context(), broker.Publication{Topic: topic, Events: events, HasPartition: true})
	r.check(err)
}

func (r shareRig) makeTopic(name string, edit func(*catalog.Topic)) {
	r.Helper()
	_, err := r.ns.Topics.Put(r.Context(), name, func(t *catalog.Topic, _ bool) error { edit(t); return nil })
	r.check(err)
}

func (r shareRig) edit(name string, edit func(*catalog.Subscription)) {
	r.Helper()
	_, err := r.ns.Subscriptions.Put(r.Context(), name, func(s *catalog.Subscription, _ bool) error { edit(s); return nil })
	r.check(err)
}

func (r shareRig) stats(name string) delivery.Stats {
	r.Helper()
	stats, err := r.ns.Subscriptions.Stats(name)
	r.check(err)
	return stats
}

func (r shareRig) counts() string {
	s := r.stats(workers)
	return fmt.Sprintf("%d pending, %d in flight, %d dead, %d delivered", s.Pending, s.InFlight, s.DeadLettered, s.Delivered)
}

func TestARejectedRecordIsADeadLetterThatComesAgainWhenRedriven(t *testing.T) {
	r := newShareRig(t, Config{})
	r.write("orders", 0, "before")
	m := r.member("a", "orders")
	r.write("orders", 0, "good", "bad", "later")
	r.sees("the first fetch", m.Take(10), "good@0/1#1 bad@0/2#1 later@0/3#1")
	r.sees("the acknowledgements", m.Ack(wire.AckOf(1, 3, wire.Accept, wire.Reject, wire.Release)), "NONE")
	r.sees("the subscription", r.counts(), "1 pending, 0 in flight, 1 dead, 1 delivered")
	r.sees("the released record", m.Take(10), "later@0/3#2")

	r.publish("orders", event.Event{Body: []byte("http")})
	_, err := r.ns.Records.Redrive(t.Context(), workers, delivery.Filter{}, false)
	r.check(err)
	r.sees("after the redrive", m.Take(10, wire.AckOf(3, 3, wire.Accept)), "bad@0/2#1 http@0/4#1")
	r.sees("the last", m.Take(10, wire.AckOf(2, 2, wire.Accept), wire.AckOf(4, 4, wire.Accept)), "")
	r.sees("the subscription", r.counts(), "0 pending, 0 in flight, 0 dead, 4 delivered")
}

func TestAShareGroupTakesKeyOrderAndBackoff(t *testing.T) {
	r := newShareRig(t, Config{})
	a, b := r.member("a", "orders"), r.member("b", "orders")
	r.edit(workers, func(s *catalog.Subscription) { s.Ordered, s.Retry.Initial = true, time.Minute })
	keyed := func(body string) event.Event { return event.Event{Key: []byte(body[:1]), Body: []byte(body)} }
	r.publish("orders", keyed("x1"), keyed("x2"), keyed("y1"))
	r.sees("one of each key", a.Take(10), "x1@0/0#1 y1@0/2#1")
	r.sees("a release", a.Ack(wire.AckOf(0, 0, wire.Release), wire.AckOf(2, 2, wire.Accept)), "NONE")
	r.sees("during the backoff", b.Take(10), "")
	r.pass(time.Minute)
	// The engine hands out the untried record first, and the client needs the lower offset first.
	r.publish("orders", keyed("z1"))
	r.sees("after it", b.Take(10), "x1@0/0#2 z1@0/3#1")
	r.sees("the key's next", b.Take(10, wire.AckOf(0, 0, wire.Accept)), "x2@0/1#1")

	r.check(r.ns.Subscriptions.Pause(t.Context(), workers, 0))
	r.publish("orders", keyed("w1"))
	r.sees("while paused", a.Take(10), "")
}

func TestALockRunsOutUnlessItIsRenewed(t *testing.T) {
	r := newShareRig(t, Config{})
	r.sees("the configs", r.dial().ConfigureGroup(workers, shareLockDuration+"=10000", shareDeliveryLimit+"=2"), "NONE")
	a, b := r.member("a", "orders"), r.member("b", "orders")
	r.write("orders", 0, "slow", "lost")
	r.sees("the first fetch", a.Take(10), "slow@0/0#1 lost@0/1#1")
	r.pass(9 * time.Second)
	r.sees("a renewal", a.Ack(wire.AckOf(0, 0, wire.Renew)), "NONE")
	r.pass(9 * time.Second)
	r.sees("a late accept", a.Ack(wire.AckOf(1, 1, wire.Accept)), "INVALID_RECORD_STATE")
	r.sees("another member", b.Take(10), "lost@0/1#2")
	r.sees("the renewed record", a.Ack(wire.AckOf(0, 0, wire.Accept)), "NONE")
	r.pass(10 * time.Second)
	r.sees("past the delivery limit", r.counts(), "0 pending, 0 in flight, 1 dead, 1 delivered")

	r.sees("turning renewals off", a.ConfigureGroup(workers, shareRenewals+"=false"), "NONE")
	r.write("orders", 0, "next")
	r.sees("the next fetch", a.Take(10), "next@0/2#1")
	r.sees("a renewal", a.Ack(wire.AckOf(2, 2, wire.Renew)), "INVALID_RECORD_STATE")
	r.sees("an endless batch", a.Ack(wire.AckOf(2, math.MaxInt64, wire.Accept)), "INVALID_RECORD_STATE")
	r.sees("neither took effect", a.Ack(wire.AckOf(2, 2, wire.Accept)), "NONE")
}

func TestAMemberGetsOnlyTheTopicsAndPartitionsThatItFetches(t *testing.T) {
	r := newShareRig(t, Config{})
	r.makeTopic("returns", func(*catalog.Topic) {})
	orders, returns := r.member("a", "orders"), r.member("b", "returns")
	r.write("orders", 0, "zero")
	r.write("orders", 3, "three")
	r.write("returns", 0, "back")
	r.sees("the other topic", returns.Take(10), "back@0/0#1")
	orders.Partitions = []int32{3}
	r.sees("one partition", orders.Take(10), "three@3/0#1")

	// The fetch that waits first must not keep the other from what only that can take.
	var waiting sync.WaitGroup
	got := make([]string, 2)
	for i, m := range []*wire.ShareMember{returns, orders} {
		req := m.FetchRequest(10)
		req.MaxWaitMillis = int32(wire.Patience.Milliseconds())
		waiting.Go(func() { got[i] = m.Acquire(req) })
		r.until("the fetch waits", func() bool { return r.stats(workers).Receivers == i+1 })
	}
	r.write("orders", 3, "woken")
	r.until("one fetch is served", func() bool { return r.stats(workers).Receivers == 1 })
	r.write("returns", 0, "too")
	waiting.Wait()
	r.sees("the waiting fetches", strings.Join(got, " "), "too@0/1#1 woken@3/1#1")

	r.write("orders", 3, "forgotten")
	orders.Partitions = []int32{0}
	req := orders.FetchRequest(10)
	req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: orders.Topic, Partitions: []int32{3}}}
	r.sees("after a change of partitions", orders.Acquire(req), "zero@0/0#1")
}

func TestAShareGroupChangesNoRouting(t *testing.T) {
	r := newShareRig(t, Config{})
	r.makeTopic("unmatched", func(*catalog.Topic) {})
	r.makeTopic("spread", func(t *catalog.Topic) { t.Routing, t.Alternate = route.Hash, "unmatched" })
	r.edit("rest", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "unmatched"}} })
	m, passedThrough := r.member("a", "spread"), r.member("b", "unmatched")
	r.publish("spread", event.Event{Body: []byte("first")})
	r.edit("shard", func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "spread"}} })
	for i := range 20 {
		r.publish("spread", event.Event{Key: fmt.Append(nil, i)})
	}
	r.sees("the records of the alternate, the hash binding and the group",
		fmt.Sprint(r.stats("rest").Pending, r.stats("shard").Pending, r.stats(workers).Pending), "1 20 21")
	r.sees("the group's first", m.Take(1), "first@0/0#1")
	r.sees("a topic that only routed it", passedThrough.Take(1), "")
}

func TestAShareGroupNeverAdoptsASubscription(t *testing.T) {
	r := newShareRig(t, Config{})
	r.edit(workers, func(s *catalog.Subscription) { s.Bindings = []route.Binding{{Topic: "orders"}} })
	r.write("orders", 0, "private")
	topic, err := r.ns.Topics.Settings("orders")
	r.check(err)
	m := &wire.ShareMember{Conn: r.dial(), Group: workers, ID: "a", Topic: topic.UID, Partitions: []int32{0}}
	r.wantCode("joining", m.Beat("orders").ErrorCode, "GROUP_ID_NOT_FOUND")
	r.awaitLog("choose another group.id")
	r.sees("a fetch", m.Take(1), "SHARE_SESSION_NOT_FOUND")
	r.sees("a reset", m.ResetShareGroup(workers, "orders", 0, 1), "GROUP_ID_NOT_FOUND")
	r.sees("deleting offsets", m.DeleteShareOffsets(workers, "orders"), "GROUP_ID_NOT_FOUND")
	r.sees("deleting the group", m.DeletedGroup(workers), "GROUP_ID_NOT_FOUND")
	r.sees("a config", m.ConfigureGroup(workers, shareDeliveryLimit+"=3"), "NONE")
	s, err := r.ns.Subscriptions.Settings(workers)
	r.check(err)
	r.sees("the subscription", fmt.Sprint(r.counts(), ", limit ", s.Retry.MaxAttempts), "1 pending, 0 in flight, 0 dead, 0 delivered, limit 0")
}

func TestWhoMayDoWhatToAShareGroup(t *testing.T) {
	r := newShareRig(t, Config{Users: testUsers(t)})
	const denied = "GROUP_AUTHORIZATION_FAILED"
	consumer := &wire.ShareMember{Conn: r.dialAs("consumer"), Group: workers, ID: "a"}
	r.wantCode("a consumer makes it", consumer.Beat("orders").ErrorCode, "NONE")
	r.publish("orders", event.Event{Body: []byte("x")})
	r.sees("a consumer fetches", consumer.Take(1), "x@0/0#1")
	for _, name := range []string{"viewer", "publisher"} {
		m := *consumer
		m.Conn = r.dialAs(name)
		r.sees(name, fmt.Sprintln(m.Take(1), m.Ack(wire.AckOf(0, 0, wire.Accept)), wire.Code(m.Leave().ErrorCode)), fmt.Sprintln(denied, denied, denied))
	}
	consumer.Leave()
	for _, name := range []string{"viewer", "consumer"} {
		c := r.dialAs(name)
		r.sees(name, fmt.Sprintln(c.ResetShareGroup(workers, "orders", 0, 1), c.DeleteShareOffsets(workers, "orders"), c.DeletedGroup(workers),
			c.ConfigureGroup(workers, shareDeliveryLimit+"=3")), fmt.Sprintln(denied, denied, denied, denied))
		r.sees(name+" looks", c.ShareOffsets(workers), "orders/0@0+1 orders/1@0+0 orders/2@0+0 orders/3@0+0")
	}
	r.sees("a publisher looks", r.dialAs("publisher").ShareOffsets(workers), denied)
	r.sees("another tenant looks", r.dialAs("tenant").ShareOffsets(workers), "")
}

func TestResettingAShareGroupIsRecorded(t *testing.T) {
	r := newShareRig(t, Config{})
	r.makeTopic("jobs", func(t *catalog.Topic) { t.Partitions = 2 })
	r.write("jobs", 0, "a", "b", "c")
	r.write("jobs", 1, "other")
	c := r.dial()
	r.sees("the config", c.ConfigureGroup(workers, shareOffsetReset+"=earliest"), "NONE")
	r.sees("a reset of a new group", c.ResetShareGroup(workers, "jobs", 0, 1), "NONE")
	r.sees("its offsets", c.ShareOffsets(workers), "jobs/0@1+2 jobs/1@0+1")
	r.sees("past the end", c.ResetShareGroup(workers, "jobs", 0, 4), "OFFSET_OUT_OF_RANGE")
	r.sees("forward", c.ResetShareGroup(workers, "jobs", 0, 3), "NONE")
	r.sees("its offsets", c.ShareOffsets(workers), "jobs/0@3+0 jobs/1@0+1")
	r.sees("back", c.ResetShareGroup(workers, "jobs", 0, 2), "NONE")
	r.sees("its offsets", c.ShareOffsets(workers), "jobs/0@2+1 jobs/1@0+1")
	r.sees("deleting them", c.DeleteShareOffsets(workers, "jobs"), "NONE")
	r.write("jobs", 0, "d")
	r.sees("what is left", c.ShareOffsets(workers)+r.counts(), "0 pending, 0 in flight, 0 dead, 0 delivered")
	m := r.member("a", "jobs")
	m.Partitions = []int32{0}
	r.sees("a fresh start", m.Take(10), "a@0/0#1 b@0/1#1 c@0/2#1 d@0/3#1")
	m.Leave()
	r.sees("deleting the group", c.DeletedGroup(workers), "NONE")

	actions, _, err := audit.List(t.Context(), r.ns, audit.Query{Limit: 10})
	r.check(err)
	var lines []string
	for _, a := range slices.Backward(actions) {
		lines = append(lines, fmt.Sprintf("%s %s %d %s", a.Verb, a.Subscription, a.Count, a.Detail))
	}
	r.sees("the actions", strings.Join(lines, "\n"), `reset workers 0 topic jobs: partition 0 to 1, partition 1 to 0
reset workers 2 topic jobs: partition 0 to 3
reset workers 0 topic jobs: partition 0 to 2
discard workers 2 unbound from topic jobs
delete workers 5 `)
}

func TestATopicThatIsAddedStartsByTheConfigAndReplaysNoOther(t *testing.T) {
	r := newShareRig(t, Config{})
	r.makeTopic("jobs", func(*catalog.Topic) {})
	r.makeTopic("later", func(*catalog.Topic) {})
	m := r.member("a", "jobs")
	r.publish("jobs", event.Event{Body: []byte("done")})
	r.sees("the first topic", m.Take(10), "done@0/0#1")
	r.sees("an accept", m.Ack(wire.AckOf(0, 0, wire.Accept)), "NONE")
	r.publish("later", event.Event{Body: []byte("old")})
	r.pass(2 * time.Hour)
	r.publish("later", event.Event{Body: []byte("recent")})
	r.sees("the config", m.ConfigureGroup(workers, shareOffsetReset+"=by_duration:PT1H30M"), "NONE")
	r.wantCode("adding a topic", m.Beat("jobs", "later").ErrorCode, "NONE")
	r.sees("the offsets", m.ShareOffsets(workers), "jobs/0@1+0 later/0@1+1")
}

func TestGroupConfigsAndTheSubscriptionAgree(t *testing.T) {
	r := newShareRig(t, Config{})
	m := r.member("a", "orders")
	r.edit(workers, func(s *catalog.Subscription) { s.Lease = time.Minute })
	r.sees("the lock duration", m.GroupConfig(workers, shareLockDuration), "60000 GROUP_CONFIG")
	r.sees("another config", m.ConfigureGroup(workers, shareDeliveryLimit+"=7"), "NONE")
	s, err := r.ns.Subscriptions.Settings(workers)
	r.check(err)
	r.sees("the subscription", fmt.Sprint(s.Lease, s.Retry.MaxAttempts), "1m0s 7")
	r.sees("back to the default", m.ConfigureGroup(workers, shareLockDuration), "NONE")
	r.sees("the lock duration", m.GroupConfig(workers, shareLockDuration), "30000 DEFAULT_CONFIG")
	for _, bad := range []string{shareIsolation + "=read_uncommitted", shareOffsetReset + "=by_duration:PT", shareOffsetReset + "=by_duration:P"} {
		r.sees(bad, m.ConfigureGroup(workers, shareDeliveryLimit+"=3", bad), "INVALID_CONFIG")
	}
	r.sees("what came with them", m.GroupConfig(workers, shareDeliveryLimit), "7 GROUP_CONFIG")
}

func TestAConsumerGroupsConfigsReplaceTheServersTimes(t *testing.T) {
	r := newShareRig(t, Config{ConsumerHeartbeatInterval: 2 * time.Second})
	c := r.dial()
	interval := func() string {
		return fmt.Sprint(wire.Do[*kmsg.ConsumerGroupHeartbeatResponse](c, &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: "billing", MemberID: "a", SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}).HeartbeatIntervalMillis, " ", c.GroupConfig("billing", consumerHeartbeatInterval))
	}
	r.sees("the server's", interval(), "2000 2000 DEFAULT_CONFIG")
	r.sees("the config", c.ConfigureGroup("billing", consumerHeartbeatInterval+"=700"), "NONE")
	r.sees("the group's", interval(), "700 700 GROUP_CONFIG")
}

func TestAShareFetchKeepsATopicsAppendTimes(t *testing.T) {
	r := newShareRig(t, Config{})
	r.makeTopic("stamped", func(t *catalog.Topic) { t.AppendTime = true })
	m := r.member("a", "stamped")
	r.pass(time.Hour)
	r.write("stamped", 0, "x")
	batch := wire.Batches(wire.Do[*kmsg.ShareFetchResponse](m.Conn, m.FetchRequest(1)).Topics[0].Partitions[0].Records)[0]
	const appendTime = 1 << 3
	r.sees("the batch", fmt.Sprint(batch.Attributes, batch.MaxTimestamp), fmt.Sprint(appendTime, r.clock.Now().UnixMilli()))
}

func TestAShareGroupReadsOnlyWhatIsCommitted(t *testing.T) {
	r := newShareRig(t, Config{})
	m := r.member("a", "orders")
	aborted, committed := r.openTransaction(r.dial(), "aborted", 60_000), r.openTransaction(r.dial(), "committed", 60_000)
	r.write("orders", 0, "plain")
	r.sees("while both are open", m.Take(10), "plain@0/2#1")
	r.sees("an accept", m.Ack(wire.AckOf(2, 2, wire.Accept)), "NONE")
	r.sees("the start", strings.Fields(m.ShareOffsets(workers))[0], "orders/0@0+0")
	r.sees("ending them", aborted.End(false)+committed.End(true), "NONENONE")
	_, place, _ := strings.Cut(m.Take(10), "@")
	r.sees("afterwards", place, "0/1#1")
}

func TestASilentMemberIsDroppedAndAClosedConnectionGivesBackItsRecords(t *testing.T) {
	r := newShareRig(t, Config{})
	r.sees("the configs", r.dial().ConfigureGroup(workers, shareSessionTimeout+"=1000", shareHeartbeatInterval+"=100"), "NONE")
	m := r.member("a", "orders")
	r.write("orders", 0, "x")
	r.sees("a fetch", m.Take(1), "x@0/0#1")
	m.Close()
	r.until("the door forgets the member and its session", func() bool {
		r.door.shares.mu.Lock()
		defer r.door.shares.mu.Unlock()
		return len(r.door.shares.live)+len(r.door.shares.sessions) == 0 && r.stats(workers).InFlight == 0
	})
	r.sees("the next member", r.member("b", "orders").Take(1), "x@0/0#2")
}

func TestAShareFetchKeepsToItsLimitsAndTheBudget(t *testing.T) {
	budget := buffers.New(buffers.Config{Bytes: 24 << 20})
	r := newShareRig(t, Config{Buffers: budget})
	r.sees("the config", r.dial().ConfigureGroup(workers, shareRecordLocks+"=100"), "NONE")
	m := r.member("a", "orders")
	count := func(acquired string) string { return fmt.Sprint(strings.Count(acquired, "#1")) }
	r.write("orders", 1, make([]string, 150)...)
	r.sees("by records", count(m.Take(30)), "30")
	r.sees("by locks", count(m.Take(500)), "70")

	bulky := event.Event{Headers: []event.Header{{Name: "h", Value: make([]byte, 400<<10)}}}
	r.publish("orders", bulky, bulky, bulky)
	r.sees("by bytes that are not in bodies", m.Take(500), "@0/0#1 @0/1#1")
	r.sees("what was left out lost no attempt", m.Take(500), "@0/2#1")

	r.publish("orders", event.Event{Body: make([]byte, 2<<20)})
	hog := budget.Share()
	r.check(hog.Reserve(t.Context(), 24<<20))
	answered := make(chan string)
	go func() { answered <- count(m.Take(1)) }()
	r.until("the fetch waits for memory", func() bool { return budget.Use().Waiting == 1 })
	hog.Release()
	r.sees("one record past the limit", <-answered, "1")
	r.until("the memory is back", func() bool { return budget.Use().Bytes == 0 })
}

func TestShareConsumersDivideADeepBacklog(t *testing.T) {
	const records, consumers = 20_000, 3
	r := shareRig{rig: newRig(t, Config{Directory: brokertest.NewRegistry(t, broker.Options{Window: 2000})})}
	r.makeTopic("abandoned", func(t *catalog.Topic) { t.Partitions = 8 })
	r.member("gone", "abandoned").Leave()
	r.member("early", "orders").Leave()
	for partition := range int32(8) {
		r.write("abandoned", partition, make([]string, 1000)...)
	}
	producer := r.client()
	for i := range records {
		producer.Produce(t.Context(), &kgo.Record{Key: fmt.Append(nil, i)}, nil)
	}
	r.check(producer.Flush(t.Context()))

	ctx, done := context.WithTimeout(t.Context(), wire.Patience)
	defer done()
	var running sync.WaitGroup
	var mu sync.Mutex
	seen := map[string]int{}
	for range consumers {
		client := r.client(kgo.ShareGroup(workers), kgo.ConsumeTopics("orders"), kgo.FetchMaxWait(50*time.Millisecond))
		running.Go(func() {
			for ctx.Err() == nil {
				got := client.PollFetches(ctx).Records()
				mu.Lock()
				for _, record := range got {
					seen[string(record.Key)]++
					record.Ack(kgo.AckAccept)
				}
				mu.Unlock()
			}
		})
	}
	r.until("all are accepted", func() bool { return r.stats(workers).Delivered == records })
	done()
	running.Wait()
	r.sees("distinct records and attempts", fmt.Sprint(len(seen), r.stats(workers).Attempts), fmt.Sprint(records, records))
	r.sees("the subscription", r.counts(), "8000 pending, 0 in flight, 0 dead, 20000 delivered")
}
