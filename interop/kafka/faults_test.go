package kafka

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
)

const (
	faultPartitions = 6
	maxLoadRecords  = 2_000_000
)

// load produces the numbers from 0, spread over the partitions in turn, so that number n must end up
// at offset n / faultPartitions.
type load struct {
	confirmed atomic.Int64
	stopping  atomic.Bool
	stopped   chan struct{}
}

func (s *scene) startLoad(pause time.Duration) *load {
	producer := s.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected())
	l := &load{stopped: make(chan struct{})}
	go func() {
		defer close(l.stopped)
		for n := 0; n < maxLoadRecords && !l.stopping.Load(); n++ {
			record := &kgo.Record{Partition: int32(n % faultPartitions), Value: strconv.AppendInt(nil, int64(n), 10)}
			producer.Produce(s.ctx, record, func(r *kgo.Record, err error) {
				if err != nil || r.Offset != int64(n/faultPartitions) {
					s.Errorf("number %d was confirmed at offset %d, %v", n, r.Offset, err)
					l.stopping.Store(true)
				}
				l.confirmed.Add(1)
			})
			if n%50 == 0 {
				time.Sleep(pause)
			}
		}
		_ = producer.Flush(s.ctx) // Each record reports for itself.
	}()
	s.Cleanup(func() { l.stop() })
	return l
}

func (l *load) stop() int {
	l.stopping.Store(true)
	<-l.stopped
	return int(l.confirmed.Load())
}

func numberOf(r *kgo.Record) int {
	n, _ := strconv.Atoi(string(r.Value))
	return n
}

func TestAnIdempotentProducerLeavesNoGapOrDuplicateAcrossKills(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "kills")
	s.createTopic(faultPartitions)
	l := s.startLoad(time.Millisecond)
	for range 6 {
		mark := l.confirmed.Load() + 2000
		s.until("more are confirmed", func() bool { return l.confirmed.Load() >= mark || t.Failed() })
		s.check(w.Restart(s.ctx))
	}
	total := l.stop()

	for _, r := range s.poll(s.client(kgo.ConsumeTopics(s.name)), total) {
		if want := int(r.Offset)*faultPartitions + int(r.Partition); numberOf(r) != want {
			t.Fatalf("partition %d holds %s at offset %d, want %d", r.Partition, r.Value, r.Offset, want)
		}
	}
	ends, err := s.admin.ListEndOffsets(s.ctx, s.name)
	s.check(errors.Join(err, ends.Error()))
	stored := 0
	for _, end := range ends[s.name] {
		stored += int(end.Offset)
	}
	if stored != total {
		t.Errorf("%d were confirmed and %d stored", total, stored)
	}
}

// Whether the kills above fall between a commit and its answer is luck. This does not leave it to luck.
func TestARepeatAnOffsetAndAMemberAreKnownAfterAKill(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newScene(t, w.Kafka, "remembered")
	s.createTopic(1)
	newID := func() int64 {
		return wire.Do[*kmsg.InitProducerIDResponse](s.conn, &kmsg.InitProducerIDRequest{}).ProducerID
	}
	id := newID()
	batch := wire.Produce(s.name, 0, wire.Batch(wire.From(id, 0, 0), "once"))
	s.conn.Produced(batch)
	member := s.founder()
	member.seeCommit("before the kill")

	s.check(w.Restart(s.ctx))
	s.conn, member.conn = wire.Dial(t, s.address), wire.Dial(t, s.address)
	if again := s.conn.Produced(batch); again.ErrorCode != 0 || again.BaseOffset != 0 {
		t.Errorf("the repeat got %+v", again)
	}
	if newID() == id {
		t.Error("a producer id was given out twice")
	}
	if got := member.heartbeat(); got != "NONE" {
		t.Errorf("the member's heartbeat got %s", got)
	}
	s.wantCommitted(1)
}

// worker is a group's member that handles records and then commits them.
type worker struct {
	client  *kgo.Client
	handled atomic.Int64
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	dead    bool
	sockets []net.Conn
}

func (s *scene) startWorker(balancer kgo.GroupBalancer, handle func(*kgo.Record)) *worker {
	ctx, stop := context.WithCancel(s.ctx)
	w := &worker{stop: stop, stopped: make(chan struct{})}
	w.client = s.client(kgo.ConsumerGroup(s.name), kgo.ConsumeTopics(s.name), kgo.Balancers(balancer), kgo.Dialer(w.dial),
		kgo.SessionTimeout(1500*time.Millisecond), kgo.AutoCommitInterval(100*time.Millisecond), kgo.RequestRetries(0))
	go func() {
		defer close(w.stopped)
		for ctx.Err() == nil {
			// A poll marks the one before it as fit to commit.
			w.client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
				handle(r)
				w.handled.Add(1)
			})
		}
	}()
	s.Cleanup(w.leave)
	return w
}

func (w *worker) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dead {
		return nil, errors.New("this worker is dead")
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		w.sockets = append(w.sockets, socket)
	}
	return socket, err
}

func (w *worker) leave() {
	w.stop()
	<-w.stopped
	w.client.Close()
}

// die cuts the worker off with no last commit and no goodbye.
func (w *worker) die() {
	w.mu.Lock()
	w.dead = true
	for _, socket := range w.sockets {
		socket.Close()
	}
	w.mu.Unlock()
	w.stop()
}

func TestMembersJoiningLeavingAndDyingUnderLoadLoseNothing(t *testing.T) {
	t.Parallel()
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			t.Parallel()
			server := harness.StartForTest(t, harness.Options{})
			s := newScene(t, server.Kafka, "churn")
			s.createTopic(faultPartitions)
			seen := make([]atomic.Bool, maxLoadRecords)
			join := func() *worker {
				w := s.startWorker(balancer, func(r *kgo.Record) { seen[numberOf(r)].Store(true) })
				s.until("a new member gets records", func() bool { return w.handled.Load() > 0 })
				return w
			}

			l := s.startLoad(5 * time.Millisecond)
			a, b, c := join(), join(), join()
			a.die()
			join()
			b.leave()
			s.check(server.Restart(s.ctx))
			join()
			c.die()
			total := l.stop()

			s.until("every record is handled", func() bool {
				for n := range total {
					if !seen[n].Load() {
						return false
					}
				}
				return true
			})
			s.until("two members are left, with no lag", func() bool {
				lags, err := s.admin.Lag(s.ctx, s.name)
				group := lags[s.name]
				return err == nil && group.State == "Stable" && len(group.Members) == 2 && group.Lag.Total() == 0
			})
		})
	}
}
