package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	wire "waybill/internal/door/kafka/kafkatest"
)

const longTimeoutMillis = 600_000

// patiently repeats a call while Kafka is loading its coordinator or writing the last transaction's markers.
func (s *scene) patiently(call func() string) (code string) {
	s.until("the coordinator is ready", func() bool {
		code = call()
		return !slices.Contains([]string{"COORDINATOR_NOT_AVAILABLE", "COORDINATOR_LOAD_IN_PROGRESS", "NOT_COORDINATOR", "CONCURRENT_TRANSACTIONS"}, code)
	})
	return code
}

func (s *scene) transactor(label string, kip890 bool, timeoutMillis int32) *wire.Transactor {
	p := &wire.Transactor{Conn: s.conn, Name: s.name + "-" + label, KIP890: kip890}
	s.patiently(func() string {
		return wire.Code(wire.Do[*kmsg.FindCoordinatorResponse](s.conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: p.Name, CoordinatorType: 1}).ErrorCode)
	})
	s.see("start "+label, s.patiently(func() string { return p.Init(timeoutMillis) }), "epoch", p.Epoch)
	return p
}

func (s *scene) describeTransaction(name string) kmsg.DescribeTransactionsResponseTransactionState {
	return wire.Do[*kmsg.DescribeTransactionsResponse](s.conn, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{name}}).TransactionStates[0]
}

func (s *scene) seeTransaction(p *wire.Transactor) {
	d := s.describeTransaction(p.Name)
	var partitions []int32
	for _, t := range d.Topics {
		if t.Topic == s.name { // Kafka lists its offsets topic too.
			partitions = slices.Sorted(slices.Values(t.Partitions))
		}
	}
	s.see("described", wire.Code(d.ErrorCode), d.State, "same id", d.ProducerID == p.ID, "epoch", d.ProducerEpoch,
		"timeout", d.TimeoutMillis, "started", d.StartTimestamp > 0, partitions)
}

// seeEnd also waits for the markers, which Kafka writes after it has answered.
func (s *scene) seeEnd(what string, p *wire.Transactor, commit bool) {
	s.see(what, p.End(commit), "epoch", p.Epoch)
	s.until("the markers are written", func() bool { return !strings.HasPrefix(s.describeTransaction(p.Name).State, "Prepare") })
}

// seeWrite adds the partition first, unless the producer follows KIP-890.
func (s *scene) seeWrite(p *wire.Transactor, partition, sequence int32, values ...string) {
	if !p.KIP890 {
		s.see("add", p.Add(s.name, partition))
	}
	s.seeProduce(fmt.Sprint("write ", values), p.Produce(s.name, partition, sequence, values...))
}

func (s *scene) seeCommittedLog(partition int32, from int64, producers ...*wire.Transactor) {
	who := func(id int64) int {
		return slices.IndexFunc(producers, func(p *wire.Transactor) bool { return p.ID == id })
	}
	p := s.conn.Fetched(wire.FetchCommitted(s.name, partition, from))
	var batches, aborts []string
	for _, b := range wire.Batches(p.RecordBatches) {
		batch := fmt.Sprintf("%d+%d by %d/%d sequence %d attributes %x", b.FirstOffset, b.NumRecords, who(b.ProducerID), b.ProducerEpoch, b.FirstSequence, b.Attributes)
		if marker := (kmsg.Record{}); b.Attributes&(1<<5) != 0 {
			s.check(marker.ReadFrom(b.Records))
			batch += fmt.Sprintf(" marker %x with %d bytes", marker.Key, len(marker.Value))
		}
		batches = append(batches, batch)
	}
	for _, a := range p.AbortedTransactions {
		aborts = append(aborts, fmt.Sprintf("%d from %d", who(a.ProducerID), a.FirstOffset))
	}
	s.see(fmt.Sprint("committed from ", from), wire.Code(p.ErrorCode), "end", p.HighWatermark, "stable", p.LastStableOffset, "aborted", aborts, strings.Join(batches, "; "))
}

func (s *scene) seeProducers(partition int32) {
	p := wire.Do[*kmsg.DescribeProducersResponse](s.conn, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.name, Partitions: []int32{partition}}},
	}).Topics[0].Partitions[0]
	var all []string
	for _, a := range p.ActiveProducers {
		all = append(all, fmt.Sprint("epoch ", a.ProducerEpoch, " sequence ", a.LastSequence, " open from ", a.CurrentTxnStartOffset))
	}
	s.see("producers", wire.Code(p.ErrorCode), slices.Sorted(slices.Values(all)))
}

func olderTransactions(s *scene) {
	s.createTopic(2)
	p := s.transactor("p", false, longTimeoutMillis)
	s.seeTransaction(p)
	s.seeEnd("commit nothing", p, true)
	s.seeEnd("abort nothing", p, false)
	s.seeProduce("write before adding", p.Produce(s.name, 0, 0, "x"))
	knowing := p.Produce(s.name, 0, 0, "x")
	knowing.Version = 11
	s.seeProduce("the same in version 11", knowing)
	s.see("add with a missing partition", p.Add(s.name, 0, 9))
	s.see("add", p.Add(s.name, 1))
	s.seeWrite(p, 0, 0, "a", "b")
	s.seeWrite(p, 0, 0, "a", "b")
	s.seeWrite(p, 0, 5, "gap")
	nameless := p.Produce(s.name, 0, 2, "x")
	nameless.TransactionID = nil
	s.seeProduce("no transactional id", nameless)
	s.seeProduce("a batch outside the open transaction", wire.Produce(s.name, 0, wire.Batch(wire.From(p.ID, p.Epoch, 2), "x")))
	s.seeTransaction(p)
	s.seeProducers(0)
	s.seeCommittedLog(0, 0, p)
	s.seeEnd("commit", p, true)
	s.seeEnd("commit again", p, true)
	s.seeEnd("abort what has committed", p, false)
	s.seeProduce("a late batch", p.Produce(s.name, 0, 2, "x"))
	s.seeWrite(p, 0, 2, "c")
	s.seeEnd("abort", p, false)
	s.seeEnd("abort again", p, false)
	s.seeEnd("commit what was aborted", p, true)
	s.seeTransaction(p)
	s.seeProducers(0)
	s.seeCommittedLog(0, 0, p)
	s.seeCommittedLog(1, 0, p)
}

func newerTransactions(s *scene) {
	s.createTopic(2)
	p := s.transactor("p", true, longTimeoutMillis)
	s.seeEnd("commit nothing", p, true)
	s.seeEnd("abort nothing", p, false)
	s.seeWrite(p, 0, 0, "a", "b")
	s.seeWrite(p, 1, 0, "c")
	s.seeTransaction(p)
	late, repeat := *p, *p
	s.seeEnd("commit", p, true)
	s.seeEnd("commit again", &repeat, true)
	s.seeEnd("abort what has committed", &late, false)
	s.seeProduce("a late batch", late.Produce(s.name, 0, 2, "x"))
	s.seeProducers(0)
	s.seeWrite(p, 0, 0, "d")
	s.seeEnd("a late commit", &late, true)
	s.seeEnd("abort", p, false)
	s.seeWrite(p, 0, 1, "not from zero")
	s.seeCommittedLog(0, 0, p)
}

func fencedProducers(s *scene) {
	s.createTopic(1)
	for _, kip890 := range []bool{false, true} {
		p := s.transactor(fmt.Sprint(kip890), kip890, longTimeoutMillis)
		s.seeWrite(p, 0, 0, "a")
		rival := s.transactor(fmt.Sprint(kip890), kip890, longTimeoutMillis)
		s.seeWrite(p, 0, 1, "b")
		s.see("add a group", p.AddGroup(s.name))
		s.seeEnd("commit", p, true)
		s.seeEnd("abort", p, false)
		s.see("recover", p.Recover(longTimeoutMillis))

		repeat := *rival
		s.see("the rival recovers", rival.Recover(longTimeoutMillis), rival.Epoch)
		s.see("and repeats that", repeat.Recover(longTimeoutMillis), repeat.Epoch)
		stranger := *rival
		stranger.ID++
		s.seeWrite(&stranger, 0, 0, "x")
		s.seeEnd("another id", &stranger, true)
		s.seeCommittedLog(0, 0, p)
	}
	unknown := s.transactor("known", false, longTimeoutMillis)
	for _, timeout := range []int32{0, -1, 900_001, 900_000} {
		s.see(fmt.Sprint("timeout ", timeout), unknown.Init(timeout))
	}
	unknown.Name = s.name + "-unknown"
	s.see("an unknown name", s.patiently(func() string { return unknown.End(true) }), unknown.Add(s.name, 0))
	s.see("described", wire.Code(s.describeTransaction(unknown.Name).ErrorCode))
	unknown.Name = ""
	s.see("an empty name", unknown.Init(1000), unknown.End(true))
}

func timedOutTransactions(s *scene) {
	s.createTopic(1)
	// Kafka's first transaction can take so long that a short timeout would pass before its write.
	first := s.transactor("first", false, longTimeoutMillis)
	s.seeWrite(first, 0, 0, "first")
	s.seeEnd("commit", first, true)
	for _, kip890 := range []bool{false, true} {
		p := s.transactor(fmt.Sprint(kip890), kip890, 3000)
		s.seeWrite(p, 0, 0, "a")
		s.until("it has timed out", func() bool { return s.describeTransaction(p.Name).State == "CompleteAbort" })
		s.seeTransaction(p)
		s.seeProduce("write", p.Produce(s.name, 0, 1, "b"))
		s.seeEnd("commit", p, true)
		s.seeEnd("abort", p, false)
		s.see("recover", p.Recover(longTimeoutMillis), p.Epoch)
		s.seeCommittedLog(0, 0, p)
	}
}

func stableReads(s *scene) {
	s.createTopic(1)
	p, q := s.transactor("p", true, longTimeoutMillis), s.transactor("q", true, longTimeoutMillis)
	seeEnds := func() {
		for _, level := range []int8{0, 1} {
			for _, timestamp := range []int64{-1, 0} {
				found := wire.Do[*kmsg.ListOffsetsResponse](s.conn, &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, IsolationLevel: level, Topics: []kmsg.ListOffsetsRequestTopic{
					{Topic: s.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}},
				}}).Topics[0].Partitions[0]
				s.see(fmt.Sprint("offset at ", timestamp, " and level ", level), wire.Code(found.ErrorCode), found.Offset)
			}
		}
		all := s.conn.Fetched(wire.Fetch(s.name, 0, 0))
		s.see("uncommitted", len(wire.Batches(all.RecordBatches)), "stable", all.LastStableOffset, "aborted", len(all.AbortedTransactions))
	}
	s.seeWrite(p, 0, 0, "a")
	s.write("plain")
	s.seeWrite(q, 0, 0, "b", "c")
	s.seeEnd("abort the second", q, false)
	seeEnds()
	s.seeCommittedLog(0, 2, p, q)
	s.seeWrite(q, 0, 0, "d")
	s.seeWrite(p, 0, 1, "e")
	s.seeEnd("abort the first", p, false)
	seeEnds()
	s.seeCommittedLog(0, 0, p, q)
	s.seeEnd("commit the third", q, true)
	for _, from := range []int64{0, 3, 5, 8, 9, 10} {
		s.seeCommittedLog(0, from, p, q)
	}
	s.deleteBefore(3)
	s.seeCommittedLog(0, 3, p, q)
}

func offsetsInTransactions(s *scene) {
	s.setUpGroup()
	seeOffset := func(when string) {
		for _, stable := range []bool{false, true} {
			p := s.conn.FetchOffset(s.name, s.name, 0, stable)
			s.see(when, "stable", stable, wire.Code(p.ErrorCode), p.Offset, *p.Metadata)
		}
	}
	for _, kip890 := range []bool{false, true} {
		p := s.transactor(fmt.Sprint(kip890), kip890, longTimeoutMillis)
		send := func(offset int64) {
			if !kip890 {
				s.see("add the group", p.AddGroup(s.name))
			}
			s.see("send", p.Send(p.Offset(s.name, s.name, 0, offset)))
		}
		if !kip890 {
			s.see("send before adding the group", p.Send(p.Offset(s.name, s.name, 0, 1)))
		}
		send(2)
		s.see("a missing partition", p.Send(p.Offset(s.name, s.name, 9, 1)))
		seeOffset("open")
		s.seeEnd("commit", p, true)
		seeOffset("committed")
		send(3)
		s.seeEnd("abort", p, false)
		seeOffset("aborted")
		zombie := *p
		s.see("restart", p.Init(longTimeoutMillis))
		s.see("a zombie sends", zombie.Send(zombie.Offset(s.name, s.name, 0, 4)))
	}

	p, member := s.transactor("member", true, longTimeoutMillis), s.founder()
	for _, c := range []struct {
		what, id   string
		generation int32
	}{{"a stranger", "stranger", member.generation}, {"an old generation", member.join.MemberID, 0}, {"the member", member.join.MemberID, member.generation}, {"no member", "", -1}} {
		req := p.Offset(s.name, s.name, 0, 5)
		req.MemberID, req.Generation = c.id, c.generation
		s.see(c.what, p.Send(req))
	}
	s.seeEnd("commit", p, true)
	seeOffset("committed")
}

func transactionAdmin(s *scene) {
	s.createTopic(1)
	idle, open, done := s.transactor("idle", true, longTimeoutMillis), s.transactor("open", true, longTimeoutMillis), s.transactor("done", true, longTimeoutMillis)
	s.seeWrite(done, 0, 0, "a")
	s.seeEnd("commit", done, true)
	s.seeWrite(open, 0, 0, "b")
	list := func(what string, edit func(*kmsg.ListTransactionsRequest)) {
		req := &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new(s.name + "-.*")}
		edit(req)
		var resp *kmsg.ListTransactionsResponse
		code := s.patiently(func() string {
			resp = wire.Do[*kmsg.ListTransactionsResponse](s.conn, req)
			return wire.Code(resp.ErrorCode)
		})
		var all []string
		for _, t := range resp.TransactionStates {
			all = append(all, t.TransactionalID+" "+t.TransactionState)
		}
		s.see(what, code, resp.UnknownStateFilters, slices.Sorted(slices.Values(all)))
	}
	list("all", func(*kmsg.ListTransactionsRequest) {})
	list("by state", func(req *kmsg.ListTransactionsRequest) {
		req.StateFilters = []string{"Ongoing", "PrepareCommit", "ongoing"}
	})
	list("by producer", func(req *kmsg.ListTransactionsRequest) { req.ProducerIDFilters = []int64{idle.ID} })
	list("by age", func(req *kmsg.ListTransactionsRequest) { req.DurationFilterMillis = 3_600_000 })
	list("by part of a name", func(req *kmsg.ListTransactionsRequest) { req.TransactionalIDPattern = new("open") })
	list("by a bad pattern", func(req *kmsg.ListTransactionsRequest) { req.TransactionalIDPattern = new("(") })
	s.seeProducers(0)
	s.seeProducers(9)

	for _, partition := range []int32{9, 0} {
		s.see("abort", wire.Code(wire.Do[*kmsg.WriteTxnMarkersResponse](s.conn, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: open.ID, ProducerEpoch: open.Epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.name, Partitions: []int32{partition}}},
		}}}).Markers[0].Topics[0].Partitions[0].ErrorCode))
	}
	after := s.conn.Fetched(wire.FetchCommitted(s.name, 0, 0))
	s.see("afterwards", "stable", after.LastStableOffset, "aborted", len(after.AbortedTransactions))
}
