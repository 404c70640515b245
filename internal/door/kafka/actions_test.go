package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin/audit"
	wire "waybill/internal/door/kafka/kafkatest"
)

func TestWhatDestroysIsAmongTheActions(t *testing.T) {
	r := newRig(t, Config{Users: testUsers(t)})
	admin := r.dialAs("ad=min")
	admin.Produced(wire.Produce("orders", 0, wire.Batch(nil, "a", "b", "c", "d", "e")))
	admin.Produced(wire.Produce("orders", 1, wire.Batch(nil, "f", "g")))
	admin.Committed(wire.Commit("billing", "orders", 0, 4))
	admin.Committed(wire.Commit("billing", "orders", 1, 1))

	set := func(config, value string, validateOnly bool) kmsg.Request {
		return &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders", Configs: []configChange{{Name: config, Value: &value}}},
		}}
	}
	deleteRecords := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}, {Partition: 1, Offset: 1}, {Partition: 2}, {Partition: 9}},
	}}}
	deleteOffsets := &kmsg.OffsetDeleteRequest{Group: "billing", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "orders", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 3}}},
	}}
	requests := []kmsg.Request{
		deleteRecords, deleteRecords, deleteOffsets, deleteOffsets,
		&kmsg.DeleteGroupsRequest{Groups: []string{"billing", "absent"}},
		set(retentionMs, "1", true), set(retentionMs, "-1", false), set(retentionBytes, "1000000", false), set(retentionBytes, "2000000", false),
		// Leaving a config out puts it back to its standard value.
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders"}}},
		&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"orders", "absent"}},
	}
	for _, c := range []*wire.Conn{r.dialAs("consumer"), admin} {
		for _, req := range requests {
			wire.Do[kmsg.Response](c, req)
		}
	}

	actions, _, err := audit.List(t.Context(), r.ns, audit.Query{})
	r.check(err)
	var got []string
	for _, a := range slices.Backward(actions) {
		got = append(got, fmt.Sprintf("%s via %s: %s %s, %d (%s)", a.User, a.Via, a.Verb, a.Subject, a.Count, a.Detail))
	}
	want := []string{
		"ad=min via kafka: discard topic orders, 3 (partition 0 before 2, partition 1 before 1)",
		"ad=min via kafka: reset group billing, 0 (deleted offsets: orders partition 0 was at 4)",
		"ad=min via kafka: delete group billing, 0 ()",
		"ad=min via kafka: update topic orders, 0 (AlterConfigs: retention.bytes from -1 to 1000000)",
		"ad=min via kafka: update topic orders, 0 (AlterConfigs: retention.ms from -1 to 604800000)",
		"ad=min via kafka: delete topic orders, 4 ()",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the actions are:\n%s", strings.Join(got, "\n"))
	}
}
