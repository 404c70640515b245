package kafka

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/internal/event"
)

func TestEveryAnswerAgreesOnLeaderEpochs(t *testing.T) {
	r := newFaultyRig(t)
	c := r.dial()
	// reload leaves a gap between the epochs, and returns the new one.
	reload := func() int32 {
		r.clock.Advance(time.Minute)
		r.down.Store(true)
		c.Produced(wire.Produce("orders", 1, wire.Batch(nil, "fails")))
		r.down.Store(false)
		r.until("the namespace is back", func() bool { return r.ns.Err() == nil })
		c = r.dial()
		return metadataOf(c, "orders").Topics[0].Partitions[0].LeaderEpoch
	}
	first := reload()
	c.Produced(wire.Produce("orders", 0, wire.Batch(nil, "a", "b")))
	idle, second := reload(), reload()
	_, err := r.ns.Publish(t.Context(), broker.Publication{Topic: "orders", HasPartition: true, Events: []event.Event{{Body: []byte("c")}}})
	r.check(err)
	current := reload()
	if first <= 0 || idle <= first || second <= idle || current <= second {
		t.Fatalf("the epochs were %d, %d, %d and %d", first, idle, second, current)
	}

	var written []int32
	for _, b := range wire.Batches(c.Fetched(wire.Fetch("orders", 0, 0)).RecordBatches) {
		written = append(written, b.PartitionLeaderEpoch)
	}
	if !slices.Equal(written, []int32{first, second}) {
		t.Errorf("the batches have epochs %d, want %d and %d", written, first, second)
	}

	list := func(believed int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
		return wire.Do[*kmsg.ListOffsetsResponse](c, &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: believed, Timestamp: timestamp}}},
		}}).Topics[0].Partitions[0]
	}
	for timestamp, want := range map[int64]int32{atEarliest: first, 0: first, atMaxTimestamp: second, atLatest: current, 1 << 60: noEpoch} {
		if got := list(current, timestamp); got.LeaderEpoch != want {
			t.Errorf("at time %d: got %+v, want epoch %d", timestamp, got, want)
		}
	}

	end := func(believed, epoch int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
		return wire.Do[*kmsg.OffsetForLeaderEpochResponse](c, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: believed, LeaderEpoch: epoch}}},
		}}).Topics[0].Partitions[0]
	}
	for epoch, want := range map[int32][2]int32{
		noEpoch: {-1, -1}, 0: {0, 0}, first: {first, 2}, idle: {first, 2}, second: {second, 3}, current: {current, 3}, current + 1: {-1, -1},
	} {
		if got := end(current, epoch); got.LeaderEpoch != want[0] || got.EndOffset != int64(want[1]) {
			t.Errorf("the end of epoch %d: got %+v, want %d", epoch, got, want)
		}
	}

	for believed, want := range map[int32]string{
		noEpoch: "NONE", current: "NONE", 0: "FENCED_LEADER_EPOCH", second: "FENCED_LEADER_EPOCH", current + 1: "UNKNOWN_LEADER_EPOCH",
	} {
		fetch := wire.Fetch("orders", 0, 0)
		fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = believed
		r.wantCode(fmt.Sprint("a fetch at ", believed), c.Fetched(fetch).ErrorCode, want)
		r.wantCode(fmt.Sprint("a list at ", believed), list(believed, atLatest).ErrorCode, want)
		r.wantCode(fmt.Sprint("an epoch's end at ", believed), end(believed, first).ErrorCode, want)
	}
}
