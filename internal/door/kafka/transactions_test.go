package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/groups"
	wire "waybill/internal/door/kafka/kafkatest"
)

const aMinute = 60_000

// bothFlows runs a test with a client of Kafka 3.6, and with one that follows KIP-890.
func bothFlows(t *testing.T, test func(r *rig, flow kgo.Opt, kip890 bool)) {
	t.Run("older", func(t *testing.T) { test(newRig(t, Config{}), kgo.MaxVersions(kversion.V3_6_0()), false) })
	t.Run("KIP-890", func(t *testing.T) { test(newRig(t, Config{}), kgo.MaxVersions(kversion.Stable()), true) })
}

func (r *rig) writeInTransaction(producer *kgo.Client, values ...string) error {
	r.Helper()
	r.check(producer.BeginTransaction())
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, kgo.KeyStringRecord(v, v))
	}
	return producer.ProduceSync(r.Context(), records...).FirstErr()
}

func sortedValues(records []*kgo.Record) string {
	var all []string
	for _, record := range records {
		all = append(all, string(record.Value))
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestFranzGoCommitsAbortsAndIsFenced(t *testing.T) {
	bothFlows(t, func(r *rig, flow kgo.Opt, kip890 bool) {
		ctx, producer := r.Context(), r.client(flow, kgo.TransactionalID("p"))
		r.check(r.writeInTransaction(producer, "a", "b", "c", "d"))
		r.check(producer.EndTransaction(ctx, kgo.TryAbort))
		r.check(r.writeInTransaction(producer, "e", "f", "g", "h"))
		r.check(producer.EndTransaction(ctx, kgo.TryCommit))
		if s, _, err := r.ns.Transactions.Describe("p"); err != nil || (s.Epoch == 2) != kip890 {
			r.Errorf("after two transactions: %+v, %v", s, err)
		}

		r.check(r.writeInTransaction(producer, "a", "b", "c", "d"))
		rival := r.client(flow, kgo.TransactionalID("p"))
		r.check(r.writeInTransaction(rival, "i", "j", "k", "l"))
		if err := producer.EndTransaction(ctx, kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
			r.Errorf("a zombie's commit gave %v", err)
		}
		r.check(rival.EndTransaction(ctx, kgo.TryCommit))

		reader := r.client(flow, kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		if got := sortedValues(r.poll(reader, 8)); got != "e f g h i j k l" {
			r.Errorf("read_committed gave %s", got)
		}
		r.poll(r.client(flow, kgo.ConsumeTopics("orders")), 16)
	})
}

func TestAGroupsOffsetsCommitWithWhatItWrites(t *testing.T) {
	bothFlows(t, func(r *rig, flow kgo.Opt, _ bool) {
		ctx, cancel := context.WithTimeout(r.Context(), wire.Patience)
		defer cancel()
		_, err := r.ns.Topics.Put(ctx, "out", func(*catalog.Topic, bool) error { return nil })
		r.check(err)
		r.dial().Produced(wire.Produce("orders", 0, wire.Batch(nil, "a", "b", "c")))
		session, err := kgo.NewGroupTransactSession(flow, kgo.SeedBrokers(r.address), kgo.TransactionalID("p"), kgo.ConsumerGroup("g"),
			kgo.ConsumeTopics("orders"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(50*time.Millisecond), kgo.HeartbeatInterval(50*time.Millisecond))
		r.check(err)
		defer session.Close()
		// The abort sends the session back to the group's offsets, so it reads the same records again.
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			fetches := session.PollFetches(ctx)
			r.check(errors.Join(fetches.Err(), session.Begin()))
			for record := range fetches.RecordsAll() {
				r.check(session.ProduceSync(ctx, &kgo.Record{Topic: "out", Value: record.Value}).FirstErr())
			}
			committed, err := session.End(ctx, end)
			if r.check(err); committed != bool(end) {
				r.Fatalf("committed is %v", committed)
			}
		}
		if at := r.dial().FetchOffset("g", "orders", 0, true); at.Offset != 3 {
			r.Errorf("the group is at %+v", at)
		}
		out := r.poll(r.client(kgo.ConsumeTopics("out"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), 3)
		if got := sortedValues(out); got != "a b c" || out[0].Offset != 4 {
			r.Errorf("got %s from offset %d", got, out[0].Offset)
		}
	})
}

func (r *rig) openTransaction(c *wire.Conn, name string, timeoutMillis int32) *wire.Transactor {
	r.Helper()
	p := &wire.Transactor{Conn: c, Name: name, KIP890: true}
	if got := p.Init(timeoutMillis) + " " + p.Write("orders", 0, 0, "x"); got != "NONE NONE" {
		r.Fatal(got)
	}
	return p
}

func TestAWaitingFetchWakesAtTheCommit(t *testing.T) {
	r := newRig(t, Config{})
	p, reader, fetch := r.openTransaction(r.dial(), "p", 10*aMinute), r.dial(), wire.FetchCommitted("orders", 0, 0)
	if got := reader.Fetched(fetch); len(got.RecordBatches) > 0 || got.LastStableOffset != 0 || got.HighWatermark != 1 {
		t.Fatalf("got %+v", got)
	}
	fetch.MinBytes, fetch.MaxWaitMillis = 1, 5*aMinute
	reader.Send(fetch)
	p.End(true)
	if got := wire.Receive[*kmsg.FetchResponse](reader, fetch).Topics[0].Partitions[0]; len(wire.Batches(got.RecordBatches)) != 2 || got.LastStableOffset != 2 {
		t.Fatalf("got %+v", got)
	}
}

func TestAHangingTransactionAlertsUntilAnAdminAbortsIt(t *testing.T) {
	clock := brokertest.NewClock()
	r := newRig(t, Config{Users: testUsers(t), Directory: brokertest.NewRegistry(t, broker.Options{Now: clock.Now})})
	wantAlerts := func(want string) {
		t.Helper()
		conditions, err := TransactionAlerts(t.Context(), r.ns)
		r.check(err)
		var got []string
		for _, c := range conditions {
			got = append(got, c.Kind+" "+c.Subject)
		}
		if strings.Join(got, ", ") != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	p := r.openTransaction(r.dialAs("publisher"), "p", 10*aMinute)
	wantAlerts("")
	clock.Advance(hangsWhenSilentFor)
	wantAlerts("transaction_hanging p")
	p.Write("orders", 1, 0, "y")
	wantAlerts("")
	clock.Advance(hangsWhenOpenFor)
	p.Write("orders", 1, 1, "z")
	wantAlerts("transaction_hanging p")

	for _, c := range []struct {
		user   string
		epoch  int16
		commit bool
		want   string
	}{
		{"publisher", p.Epoch, false, "CLUSTER_AUTHORIZATION_FAILED"},
		{"viewer", p.Epoch, false, "CLUSTER_AUTHORIZATION_FAILED"},
		{"ad=min", p.Epoch, true, "INVALID_REQUEST"},
		{"ad=min", p.Epoch + 1, false, "INVALID_PRODUCER_EPOCH"},
		{"ad=min", p.Epoch, false, "NONE"},
		{"ad=min", p.Epoch, false, "NONE"},
	} {
		resp := wire.Do[*kmsg.WriteTxnMarkersResponse](r.dialAs(c.user), &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.ID, ProducerEpoch: c.epoch, Committed: c.commit, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "orders", Partitions: []int32{0}}},
		}}})
		r.wantCode(fmt.Sprintf("%+v", c), resp.Markers[0].Topics[0].Partitions[0].ErrorCode, c.want)
	}
	wantAlerts("")
	if got := p.End(true); got != "PRODUCER_FENCED" {
		t.Errorf("the producer's commit gave %s", got)
	}
	if other := r.dialAs("consumer").Fetched(wire.FetchCommitted("orders", 1, 0)); other.LastStableOffset != 3 || len(other.AbortedTransactions) != 1 {
		t.Errorf("the transaction's other partition has %+v", other)
	}
	actions, _, err := audit.List(t.Context(), r.ns, audit.Query{})
	if r.check(err); len(actions) != 1 || fmt.Sprint(actions[0].User, " ", actions[0].Verb, " ", actions[0].Subject) != "ad=min abort transaction p" {
		t.Errorf("got %+v", actions)
	}
}

func TestOnlyAPublisherTransactsAndOnlyAConsumerMovesAGroup(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	p := r.openTransaction(r.dialAs("publisher"), "p", aMinute)
	if got := p.AddGroup("g") + " " + p.Send(p.Offset("g", "orders", 0, 1)); got != "GROUP_AUTHORIZATION_FAILED GROUP_AUTHORIZATION_FAILED" {
		t.Errorf("a publisher's offsets got %s", got)
	}
	for _, user := range []string{"consumer", "viewer"} {
		thief := *p
		thief.Conn = r.dialAs(user)
		for i, got := range []string{thief.Init(aMinute), thief.Add("orders", 1)[1], thief.AddGroup("g"), thief.Send(p.Offset("g", "orders", 0, 1)), thief.End(false)} {
			if got != "TRANSACTIONAL_ID_AUTHORIZATION_FAILED" {
				t.Errorf("call %d of %s got %s", i, user, got)
			}
		}
	}
	for user, want := range map[string]int{"publisher": 1, "viewer": 1, "consumer": 0, "tenant": 0} {
		if got := wire.Do[*kmsg.ListTransactionsResponse](r.dialAs(user), &kmsg.ListTransactionsRequest{}); len(got.TransactionStates) != want {
			t.Errorf("%s sees %+v", user, got)
		}
	}
	if got := p.End(true); got != "NONE" {
		t.Errorf("the commit got %s", got)
	}
}

func TestKadmSeesTransactionsAndProducers(t *testing.T) {
	r := newRig(t, Config{})
	p, admin := r.openTransaction(r.dial(), "p", aMinute), kadm.NewClient(r.client())
	described, err := admin.DescribeTransactions(t.Context())
	if r.check(err); described["p"].State != "Ongoing" || !described["p"].Topics.Lookup("orders", 0) {
		t.Errorf("got %+v", described)
	}
	producers, err := admin.DescribeProducers(t.Context(), kadm.TopicsSet{"orders": {0: {}}})
	if r.check(err); len(producers.SortedProducers()) != 1 || producers.SortedProducers()[0].ProducerID != p.ID || producers.SortedProducers()[0].CurrentTxnStartOffset != 0 {
		t.Errorf("got %+v", producers)
	}
}

func TestAShareGroupGetsOnlyWhatCommits(t *testing.T) {
	r := newShareRig(t, Config{})
	m := r.member("a", "orders")
	p := r.openTransaction(r.dial(), "p", aMinute)
	r.write("orders", 0, "plain")
	r.sees("beside an open transaction", m.Take(10), "plain@0/1#1")
	r.sees("an abort, a write and a commit", p.End(false)+" "+p.Write("orders", 0, 0, "kept")+" "+p.End(true), "NONE NONE NONE")
	r.sees("afterwards", m.Take(10), "kept@0/3#1")
}

func TestAGroupThatHasReadEveryRecordIsNotBehindTheMarkers(t *testing.T) {
	r := newShareRig(t, Config{})
	standing := func() string {
		g, err := r.ns.Groups.Get(t.Context(), "readers")
		r.check(err)
		alerts, err := GroupAlerts(t.Context(), r.ns)
		r.check(err)
		return fmt.Sprintf("lag %d, missed %d, alerts %d", g.Total().Lag, g.Total().Missed, len(alerts))
	}
	readTo := func(offset int64) {
		r.check(r.ns.Groups.CommitOffsets(t.Context(), "readers", groups.Position{TopicPartition: groups.TopicPartition{Topic: "orders"}, Offset: offset}))
	}
	first, second := r.openTransaction(r.dial(), "first", aMinute), r.openTransaction(r.dial(), "second", aMinute)
	r.sees("two commits", first.End(true)+" "+second.End(true), "NONE NONE")
	readTo(1)
	r.sees("one record short", standing(), "lag 1, missed 0, alerts 0")
	readTo(2)
	r.sees("after the last record", standing(), "lag 0, missed 0, alerts 0")
	r.pass(6 * 24 * time.Hour)
	r.write("orders", 0, "later")
	r.pass(2 * 24 * time.Hour)
	r.sees("once the markers have expired", standing(), "lag 1, missed 0, alerts 0")
	r.pass(6 * 24 * time.Hour)
	r.sees("once a record has", standing(), "lag 0, missed 3, alerts 1")
}

func TestAShareGroupIsNotMovedPastAnOpenTransaction(t *testing.T) {
	r := newShareRig(t, Config{})
	r.member("a", "orders").Leave()
	p, c := r.openTransaction(r.dial(), "p", aMinute), r.dial()
	if got := c.ResetShareGroup(workers, "orders", 0, 1); got == "NONE" {
		t.Fatal("the reset was taken")
	}
	r.sees("the commit", p.End(true), "NONE")
	r.sees("the reset", c.ResetShareGroup(workers, "orders", 0, 1), "NONE")
	r.sees("what is left", r.counts(), "0 pending, 0 in flight, 0 dead, 0 delivered")
}
