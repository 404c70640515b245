package kafka

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/base/fuzztest"
	"waybill/internal/core/group"
)

// FuzzConsumerMetadata reads its input as a classic consumer's subscription and assignment, and as a group's reset strategy.
func FuzzConsumerMetadata(f *testing.F) {
	f.Add((&kmsg.ConsumerMemberMetadata{
		Version: 3, Topics: []string{"b", "a"}, Rack: new("rack"), OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "a", Partitions: []int32{1}}},
	}).AppendTo(nil))
	f.Add(encodeAssignment(map[string][]int32{"a": {2, 0}}))
	f.Add([]byte("by_duration:P1DT2H3M4.5S"))
	f.Fuzz(func(t *testing.T, input []byte) {
		fuzztest.InProportion(t, len(input), func() {
			if subscription, err := readClassicMember(input, nil); err == nil && len(subscription.Rack) > maxLabelBytes {
				t.Errorf("a rack of %d bytes was kept", len(subscription.Rack))
			}
			if assigned := assignedPartitions(group.ConsumerProtocolType, input); assigned != nil {
				if again := assignedPartitions(group.ConsumerProtocolType, encodeAssignment(assigned)); !reflect.DeepEqual(again, assigned) {
					t.Errorf("%v came back as %v", assigned, again)
				}
			}
			if d, ok := parseResetDuration(string(input)); ok && d < 0 {
				t.Errorf("%q was read as %v", input, d)
			}
		})
	})
}
