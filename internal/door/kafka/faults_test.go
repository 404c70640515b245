package kafka

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/groups"
	"waybill/internal/core/group"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
	"waybill/internal/store"
)

// faultyRig is a rig whose disk fails or stalls when told to.
type faultyRig struct {
	*rig
	clock *brokertest.Clock
	// While down, commits fail and the namespace cannot reload.
	down, short atomic.Bool
	// Commits wait while stall is locked.
	stall     sync.Mutex
	bytesRead atomic.Int64
}

var errDiskDown = errors.New("the disk is down")

func newFaultyRig(t *testing.T) *faultyRig {
	r, db := &faultyRig{clock: brokertest.NewClock()}, brokertest.OpenDB(t, vfs.NewMem())
	registry := broker.NewRegistry(func(name string) store.Opener {
		return func(ctx context.Context) (store.Store, error) {
			if r.down.Load() {
				return nil, errDiskDown
			}
			s, err := db.Opener(name)(ctx)
			return faultyStore{s, r}, err
		}
	}, broker.Options{Now: r.clock.Now, DiskShort: r.short.Load, CacheBytes: 1}, nil)
	t.Cleanup(func() { _ = registry.Close() })
	r.rig = newRig(t, Config{Directory: registry})
	return r
}

type faultyStore struct {
	store.Store
	rig *faultyRig
}

func (s faultyStore) Commit(ctx context.Context, batch *store.Batch) error {
	s.rig.stall.Lock()
	defer s.rig.stall.Unlock()
	if s.rig.down.Load() {
		return errDiskDown
	}
	return s.Store.Commit(ctx, batch)
}

func (s faultyStore) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	rows, err := s.Store.Scan(ctx, r)
	for _, row := range rows {
		s.rig.bytesRead.Add(int64(len(row.Value)))
	}
	return rows, err
}

func (r *faultyRig) heal() {
	r.down.Store(false)
	r.until("the namespace has reloaded", func() bool { return r.ns.Err() == nil })
}

func (r *faultyRig) failACommit() {
	r.down.Store(true)
	if _, err := r.ns.Logs.NewProducerID(r.Context()); err == nil {
		r.Fatal("the commit did not fail")
	}
}

func newProducerID(c *wire.Conn) int64 {
	return wire.Do[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{}).ProducerID
}

// joinAtOnce is a join of a version that needs no invitation.
func joinAtOnce(memberID string) *kmsg.JoinGroupRequest {
	req := wire.Join("billing", memberID, "orders")
	req.Version = 3
	return req
}

func syncAs(c *wire.Conn, me *kmsg.JoinGroupResponse) int16 {
	return wire.Do[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{Group: "billing", MemberID: me.MemberID, Generation: me.Generation}).ErrorCode
}

func heartbeatAs(c *wire.Conn, me *kmsg.JoinGroupResponse) int16 {
	return wire.Do[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: "billing", MemberID: me.MemberID, Generation: me.Generation}).ErrorCode
}

func TestNothingIsConfirmedThatItsCommitDidNotStore(t *testing.T) {
	for name, c := range map[string]struct {
		want string
		try  func(*wire.Conn, *kmsg.JoinGroupResponse) int16
	}{
		"produce": {"REQUEST_TIMED_OUT", func(c *wire.Conn, _ *kmsg.JoinGroupResponse) int16 {
			req := wire.Produce("orders", 0, wire.Batch(nil, "x"))
			req.Acks = 1
			return c.Produced(req).ErrorCode
		}},
		"commit": {"COORDINATOR_NOT_AVAILABLE", func(c *wire.Conn, _ *kmsg.JoinGroupResponse) int16 {
			return wire.Do[*kmsg.OffsetCommitResponse](c, wire.Commit("other", "orders", 0, 0)).Topics[0].Partitions[0].ErrorCode
		}},
		"assignment": {"COORDINATOR_NOT_AVAILABLE", syncAs},
		"the last member's leaving": {"COORDINATOR_NOT_AVAILABLE", func(c *wire.Conn, me *kmsg.JoinGroupResponse) int16 {
			return wire.Do[*kmsg.LeaveGroupResponse](c, &kmsg.LeaveGroupRequest{Group: "billing", MemberID: me.MemberID}).ErrorCode
		}},
	} {
		r := newFaultyRig(t)
		conn := r.dial()
		me := wire.Do[*kmsg.JoinGroupResponse](conn, joinAtOnce(""))
		r.down.Store(true)
		r.wantCode(name, c.try(conn, me), c.want)
	}
}

func TestAProducersSecondBatchCannotOvertakeARefusedFirst(t *testing.T) {
	r := newFaultyRig(t)
	r.clock.Advance(time.Second)
	c := r.dial()
	id := newProducerID(c)
	produce := func(topic string, sequence int32) int16 {
		return c.Produced(wire.Produce(topic, 0, wire.Batch(wire.From(id, 0, sequence), "x"))).ErrorCode
	}
	r.short.Store(true)
	r.wantCode("first", produce("orders", 0), "KAFKA_STORAGE_ERROR")
	r.short.Store(false)
	r.wantCode("second", produce("orders", 1), "OUT_OF_ORDER_SEQUENCE_NUMBER")
	r.wantCode("first again", produce("orders", 0), "NONE")
	r.wantCode("second again", produce("orders", 1), "NONE")

	r.clock.Advance(time.Second)
	metadataOf(c, "made-again")
	r.wantCode("in a topic that may have had a namesake", produce("made-again", 7), "NONE")
	r.clock.Advance(8 * 24 * time.Hour)
	r.check(r.ns.Tick(t.Context()))
	r.wantCode("once it has been forgotten", produce("orders", 2), "NONE")
}

// Two producers with one id would have their batches dropped as each other's repeats.
func TestAStoreThatIsRestoredOrStartedAfreshRepeatsNoProducerID(t *testing.T) {
	before, after := newFaultyRig(t), newFaultyRig(t)
	after.clock.Advance(time.Second)
	if old, fresh := newProducerID(before.dial()), newProducerID(after.dial()); fresh <= old {
		t.Errorf("got %d and then %d", old, fresh)
	}
}

func TestAJoinThatMetAFailedCommitCanBeRepeated(t *testing.T) {
	r := newFaultyRig(t)
	c, join := r.dial(), wire.Join("billing", "", "orders")
	join.MemberID = wire.Do[*kmsg.JoinGroupResponse](c, join).MemberID

	r.stall.Lock()
	r.down.Store(true)
	_, err := r.ns.Groups.BeginCommitOffsets(t.Context(), "other", groups.Position{TopicPartition: groups.TopicPartition{Topic: "orders"}})
	r.check(err)
	c.Send(join)
	r.until("the member has joined", func() (joined bool) {
		_, _ = r.door.coordinator.with(groupKey{r.ns, r.ns.Groups, "billing"}, func(g *group.Group, _ time.Time) error {
			joined = len(g.Roster().Members) > 0
			return nil
		})
		return joined
	})
	r.stall.Unlock()
	r.wantCode("join", wire.Receive[*kmsg.JoinGroupResponse](c, join).ErrorCode, "COORDINATOR_NOT_AVAILABLE")
	r.heal()
	r.wantCode("the same again", wire.Do[*kmsg.JoinGroupResponse](c, join).ErrorCode, "NONE")
}

func TestAfterAnOutageAGroupKeepsAMemberOnlyIfItIsHeard(t *testing.T) {
	for heard, want := range map[bool]int{true: 1, false: 0} {
		r := newFaultyRig(t)
		c := r.dial()
		me := wire.Do[*kmsg.JoinGroupResponse](c, joinAtOnce(""))
		r.wantCode("sync", syncAs(c, me), "NONE")
		r.failACommit()
		if !heard {
			// This is the change that the engine never learns of.
			leave := &kmsg.LeaveGroupRequest{Group: "billing", MemberID: me.MemberID}
			r.wantCode("leave", wire.Do[*kmsg.LeaveGroupResponse](c, leave).ErrorCode, "COORDINATOR_NOT_AVAILABLE")
		}
		r.heal()
		members := func() int {
			g, err := r.ns.Groups.Get(t.Context(), "billing")
			r.check(err)
			return len(g.Members)
		}
		if members() != 1 {
			t.Error("the member had no time to come back")
		}
		if heard {
			r.wantCode("heartbeat", heartbeatAs(c, me), "NONE")
		}
		r.clock.Advance(time.Hour)
		if got := members(); got != want {
			t.Errorf("heard %v: %d members", heard, got)
		}
	}
}

func TestAnAnswerDoesNotWaitForTheRequestsBehindIt(t *testing.T) {
	r := newFaultyRig(t)
	poll := wire.Fetch("orders", 1, 0)
	poll.MinBytes, poll.MaxWaitMillis = 1, math.MaxInt32
	r.stall.Lock()
	defer r.stall.Unlock()
	refused := bytes.Repeat(wire.Frame(wire.Produce("absent", 0, nil), 1), 20)
	for _, slow := range []kmsg.Request{poll, wire.Produce("orders", 0, wire.Batch(nil, "x"))} {
		c := r.dial()
		c.SendBytes(slices.Concat(refused, wire.Frame(slow, 2), refused))
		for range 20 {
			c.ReceiveFrame()
		}
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools let go only at the second.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestBatchesThatWaitForTheDiskStayCompressed(t *testing.T) {
	r := newFaultyRig(t)
	const count, size = 16, 4 << 20
	req, c := wire.Produce("orders", 0, zstdBatch(event.Event{Body: make([]byte, size)})), r.dial()
	r.stall.Lock()
	defer r.stall.Unlock()
	before := liveBytes()
	for range count {
		c.Send(req)
	}
	// A batch that is too large shows in the log when the reader has got that far.
	c.SendBytes(declaring(maxProduceBytes+1, kmsg.Produce))
	r.awaitLog("bytes in a request")
	if held := liveBytes() - before; held > count*size/4 {
		t.Errorf("%d MiB are held", held>>20)
	}
}

func TestAFetchReadsLittleMoreThanItCanSend(t *testing.T) {
	r := newFaultyRig(t)
	const batchBytes = 100_000
	c, req := r.dial(), wire.Fetch("orders", 0, 0)
	c.Produced(wire.Produce("orders", 0, wire.Batch(func(b *kmsg.RecordBatch) {
		b.Records = recordsOf(event.Event{Body: []byte(strings.Repeat("x", batchBytes))})
	}, "x")))
	// With nothing cached, one partition many times over costs what as many partitions would.
	for range 100 {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions[0])
	}
	req.MaxBytes = batchBytes * 3 / 2
	before := r.bytesRead.Load()
	if got := c.Fetched(req); len(got.RecordBatches) < batchBytes {
		t.Errorf("fetched %d bytes", len(got.RecordBatches))
	}
	if read := r.bytesRead.Load() - before; read > 4*batchBytes {
		t.Errorf("read %d bytes to send %d", read, batchBytes)
	}
}
