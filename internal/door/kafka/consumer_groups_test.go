package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
	wire "waybill/internal/door/kafka/kafkatest"
)

const quickHeartbeat = 20 * time.Millisecond

// readers follows which franz-go client of the group "billing" reads each partition, by their own accounts.
type readers struct {
	*rig
	mu     sync.Mutex
	owners map[groups.TopicPartition]string
}

func newReaders(t *testing.T) *readers {
	return &readers{rig: newRig(t, Config{ConsumerHeartbeatInterval: quickHeartbeat}), owners: map[groups.TopicPartition]string{}}
}

func (r *readers) start(name string, opts ...kgo.Opt) *kgo.Client {
	note := func(gained bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			r.mu.Lock()
			defer r.mu.Unlock()
			for topic, partitions := range topics {
				for _, p := range partitions {
					at := groups.TopicPartition{Topic: topic, Partition: p}
					if other := r.owners[at]; other != "" && other != name {
						r.Errorf("%s and %s both have %v", other, name, at)
					}
					if delete(r.owners, at); gained {
						r.owners[at] = name
					}
				}
			}
		}
	}
	return r.client(append([]kgo.Opt{
		kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(quickHeartbeat), kgo.MetadataMinAge(quickHeartbeat), kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.OnPartitionsAssigned(note(true)), kgo.OnPartitionsRevoked(note(false)), kgo.OnPartitionsLost(note(false)),
	}, opts...)...)
}

// await waits for a stable group of that type, in which the clients have so many partitions each.
func (r *readers) await(kind group.Type, want map[string]int) {
	r.Helper()
	r.until(fmt.Sprint("a ", kind, " group has ", want), func() bool {
		g, _ := r.ns.Groups.Get(r.Context(), "billing")
		r.mu.Lock()
		defer r.mu.Unlock()
		got := map[string]int{}
		for _, name := range r.owners {
			got[name]++
		}
		return g.State == group.Stable && g.Type == kind && maps.Equal(got, want)
	})
}

func (r *rig) putTopic(name string, partitions int) {
	_, err := r.ns.Topics.Put(r.Context(), name, func(t *catalog.Topic, _ bool) error {
		t.Partitions = partitions
		return nil
	})
	r.check(err)
}

func TestFranzGoSharesPartitionsAndResumesUnderTheConsumerProtocol(t *testing.T) {
	for name, balancer := range map[string]kgo.GroupBalancer{"uniform": kgo.StickyBalancer(), "range": kgo.RangeBalancer()} {
		r, opts := newReaders(t), []kgo.Opt{kgo.ServerSideBalancer(), kgo.Balancers(balancer)}
		a := r.start("a", opts...)
		r.dial().Produced(wire.Produce("orders", 3, wire.Batch(nil, "first")))
		r.check(a.CommitRecords(t.Context(), r.poll(a, 1)...))
		b := r.start("b", opts...)
		r.await(group.ConsumerType, map[string]int{"a": 2, "b": 2})

		described, err := kadm.NewClient(b).DescribeConsumerGroups(t.Context(), "billing")
		if r.check(err); described["billing"].AssignorName != name || len(described["billing"].Members) != 2 {
			t.Errorf("got %+v", described)
		}
		if _, err := r.ns.Groups.Reset(t.Context(), "billing", groups.Reset{}); !errors.Is(err, errs.ErrInUse) {
			t.Errorf("a reset got %v", err)
		}
		a.Close()
		r.await(group.ConsumerType, map[string]int{"b": 4})
		r.dial().Produced(wire.Produce("orders", 3, wire.Batch(nil, "second")))
		if got := r.poll(b, 1); string(got[0].Value) != "second" {
			t.Errorf("%s: it resumed at %q", name, got[0].Value)
		}

		b.Close()
		r.check(r.ns.Groups.Delete(t.Context(), "billing"))
		if left, err := r.ns.Documents.List(t.Context(), documents.Query{Kind: "group_member"}); err != nil || len(left) > 0 {
			t.Errorf("%d members are left: %v", len(left), err)
		}
	}
}

func TestALiveGroupMovesToTheConsumerProtocolAndBack(t *testing.T) {
	for _, balancer := range []kgo.GroupBalancer{kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()} {
		r := newReaders(t)
		r.putTopic("orders", 6)
		a := r.start("a", kgo.Balancers(balancer))
		r.start("b", kgo.Balancers(balancer))
		r.await(group.ClassicType, map[string]int{"a": 3, "b": 3})
		c := r.start("c", kgo.ServerSideBalancer())
		r.await(group.ConsumerType, map[string]int{"a": 2, "b": 2, "c": 2})
		a.Close()
		r.await(group.ConsumerType, map[string]int{"b": 3, "c": 3})
		r.start("d", kgo.Balancers(balancer))
		r.await(group.ConsumerType, map[string]int{"b": 2, "c": 2, "d": 2})
		c.Close()
		r.await(group.ClassicType, map[string]int{"b": 3, "d": 3})
	}
}

func TestAPatternFollowsTopicsThatAppearGrowAndGo(t *testing.T) {
	r := newReaders(t)
	r.start("a", kgo.ServerSideBalancer(), kgo.ConsumeTopics("^orders.*"), kgo.ConsumeRegex())
	r.await(group.ConsumerType, map[string]int{"a": 4})
	r.putTopic("refunds", 1)
	r.putTopic("orders-eu", 2)
	r.await(group.ConsumerType, map[string]int{"a": 6})
	r.putTopic("orders-eu", 3)
	r.await(group.ConsumerType, map[string]int{"a": 7})
	r.check(r.ns.Logs.DeleteTopic(t.Context(), "orders", false, nil))
	r.await(group.ConsumerType, map[string]int{"a": 3})
}

func TestAHandoverCarriesOnThroughAReloadAndWasNeverToldBeforeItWasStored(t *testing.T) {
	r := newFaultyRig(t)
	a, b := r.dial().Consumer("billing", "a", "orders"), r.dial().Consumer("billing", "b", "orders")
	want := func(when, wanted string) {
		t.Helper()
		if got := fmt.Sprint(a.Partitions(), b.Partitions()); got != wanted {
			t.Fatalf("%s: got %s", when, got)
		}
	}
	a.Beat()
	a.Obey()
	b.Beat()
	r.down.Store(true)
	r.wantCode("a heartbeat that would revoke", a.BeatBriefly().ErrorCode, "COORDINATOR_NOT_AVAILABLE")
	r.heal()
	r.wantCode("the same again", a.BeatBriefly().ErrorCode, "NONE")
	want("after the reload", "[0 1] []")

	r.check(r.door.Shutdown(t.Context()))
	next := serve(t, Config{Directory: r.door.cfg.Directory})
	a.Conn, b.Conn = next.dial(), next.dial()
	r.wantCode("at another door", b.BeatBriefly().ErrorCode, "NONE")
	want("while a still reads them", "[0 1] []")
	a.Obey()
	b.BeatBriefly()
	want("once it has let go", "[0 1] [2 3]")
}

func TestAMemberThatNeverReturnsAfterARestartLapses(t *testing.T) {
	r := newFaultyRig(t)
	r.wantCode("join", r.dial().Consumer("billing", "a", "orders").Beat().ErrorCode, "NONE")
	r.failACommit()
	r.heal()
	for _, want := range []int{1, 0} {
		g, err := r.ns.Groups.Get(t.Context(), "billing")
		stored, listErr := r.ns.Documents.List(t.Context(), documents.Query{Kind: "group_member"})
		if r.check(errors.Join(err, listErr)); len(g.Members) != want || len(stored) != want || g.Type != group.ConsumerType {
			t.Fatalf("got %+v and %d documents", g, len(stored))
		}
		r.clock.Advance(DefaultConsumerSessionTimeout + time.Second)
	}
}

func TestASilentMembersPartitionsGoToTheOthers(t *testing.T) {
	r := newRig(t, Config{ConsumerSessionTimeout: time.Second})
	silent, other := r.dial().Consumer("billing", "silent", "orders"), r.dial().Consumer("billing", "other", "orders")
	silent.Beat()
	r.until("the other has them all", func() bool {
		if other.Obey().ErrorCode != 0 { // The machine stalled for a session.
			other = other.Conn.Consumer("billing", "other", "orders")
		}
		return len(other.Partitions()) == 4
	})
	r.wantCode("the silent one", silent.BeatBriefly().ErrorCode, "UNKNOWN_MEMBER_ID")
	if got := silent.Conn.Committed(silent.Commit("orders", 0, 1)); got != "UNKNOWN_MEMBER_ID" {
		t.Errorf("its commit got %s", got)
	}
}

func TestAGroupThatAsksForTooMuchAlerts(t *testing.T) {
	r := newRig(t, Config{})
	member := r.dial().Consumer("billing", "a")
	member.Request.SubscribedTopicRegex = new("wide-.*")
	for i := range group.MaxPartitions/catalog.MaxPartitions + 2 {
		r.putTopic(fmt.Sprint("wide-", i), catalog.MaxPartitions)
	}
	r.wantCode("join", member.Beat().ErrorCode, "NONE")
	alerts, err := GroupAlerts(t.Context(), r.ns)
	if r.check(err); len(alerts) != 1 || alerts[0].Kind != GroupOverLimit || !strings.HasSuffix(alerts[0].Detail, ": 2.") {
		t.Errorf("got %+v", alerts)
	}
}

func TestOnlyConsumersJoinAndWhatTheyNameIsBounded(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t), Directory: brokertest.NewRegistry(t, broker.Options{})})
	r.wantCode("a viewer", r.dialAs("viewer").Consumer("billing", "a", "orders").Beat().ErrorCode, "GROUP_AUTHORIZATION_FAILED")
	c, long := r.dialAs("consumer"), strings.Repeat("x", maxMemberIDBytes+1)
	for what, edit := range map[string]func(*kmsg.ConsumerGroupHeartbeatRequest){
		"member":   func(req *kmsg.ConsumerGroupHeartbeatRequest) { req.MemberID = long },
		"not text": func(req *kmsg.ConsumerGroupHeartbeatRequest) { req.MemberID = "\xff" },
		"instance": func(req *kmsg.ConsumerGroupHeartbeatRequest) { req.InstanceID = &long },
		"rack":     func(req *kmsg.ConsumerGroupHeartbeatRequest) { req.RackID = &long },
		"topic":    func(req *kmsg.ConsumerGroupHeartbeatRequest) { req.SubscribedTopicNames = []string{long} },
	} {
		member := c.Consumer("billing", "a", "orders")
		edit(&member.Request)
		r.wantCode(what, member.Beat().ErrorCode, "INVALID_REQUEST")
	}
	if listed, err := r.ns.Groups.List(t.Context()); err != nil || slices.ContainsFunc(listed, func(g groups.Group) bool { return g.Name == "billing" }) {
		t.Errorf("the refusals left %+v, %v", listed, err)
	}
}
