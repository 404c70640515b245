package group

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
)

func testTopic(number int, partitions int32) Topic {
	return Topic{ID: TopicID{1, byte(number >> 8), byte(number)}, Name: fmt.Sprint("topic-", number), Partitions: partitions}
}

func drawDemands(t *rapid.T, members int, alike bool) (demands []demand) {
	for number := range rapid.IntRange(0, 5).Draw(t, "topics") {
		d := demand{Topic: testTopic(number, rapid.Int32Range(1, 12).Draw(t, "partitions"))}
		for member := range members {
			if alike || rapid.Bool().Draw(t, "subscribes") {
				d.subscribers = append(d.subscribers, member)
			}
		}
		if len(d.subscribers) > 0 {
			demands = append(demands, d)
		}
	}
	return demands
}

// drawPresent gives out some partitions anyhow, with some that do not exist.
func drawPresent(t *rapid.T, members int) []Assignment {
	present := make([]Assignment, members)
	for number := range 6 {
		for index := range int32(13) {
			if member := rapid.IntRange(-1, members-1).Draw(t, "holder"); member >= 0 {
				present[member] = append(present[member], Partition{testTopic(number, 0).ID, index})
			}
		}
	}
	return present
}

func TestEachPartitionGoesToOneOfItsSubscribers(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		members := rapid.IntRange(1, 6).Draw(t, "members")
		demands, name := drawDemands(t, members, false), rapid.SampledFrom(Assignors()).Draw(t, "assignor")
		targets := assignors[name](demands, drawPresent(t, members))
		unexplained := len(slices.Concat(targets...))
		for _, d := range demands {
			for index := range d.Partitions {
				owner := slices.IndexFunc(targets, func(a Assignment) bool { return a.has(Partition{d.ID, index}) })
				if unexplained--; !slices.Contains(d.subscribers, owner) {
					t.Fatalf("partition %d of %s went to %d", index, d.Name, owner)
				}
				for _, other := range d.subscribers {
					if name == DefaultAssignor && len(targets[owner]) > len(targets[other])+1 {
						t.Fatalf("member %d could give one of %s to %d: %v", owner, d.Name, other, targets)
					}
				}
			}
		}
		if again := assignors[name](demands, targets); unexplained != 0 || !slices.EqualFunc(again, targets, slices.Equal) {
			t.Fatalf("%d too many, or %v became %v for no reason", unexplained, targets, again)
		}
	})
}

func TestUniformMovesAsFewAsItCanAmongLikeMembers(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		members := rapid.IntRange(1, 6).Draw(t, "members")
		demands, present := drawDemands(t, members, true), drawPresent(t, members)
		targets := assignUniformly(demands, present)
		all := NewAssignment(slices.Concat(targets...))
		kept, keepable, extra := 0, 0, len(all)%members
		for member, had := range present {
			kept += len(had.only(targets[member].has))
			valid := len(had.only(all.has))
			if keepable += min(valid, len(all)/members); valid > len(all)/members && extra > 0 {
				keepable, extra = keepable+1, extra-1
			}
		}
		if kept != keepable {
			t.Fatalf("%d stayed where they were, and %d could have", kept, keepable)
		}
	})
}

func TestANewcomerTakesSomeOfEachTopic(t *testing.T) {
	a, b := testTopic(1, 4), testTopic(2, 4)
	alone := assignUniformly([]demand{{a, []int{0}}, {b, []int{0}}}, make([]Assignment, 1))
	got := assignUniformly([]demand{{a, []int{0, 1}}, {b, []int{0, 1}}}, append(alone, nil))[1]
	if want := (Assignment{{a.ID, 2}, {a.ID, 3}, {b.ID, 2}, {b.ID, 3}}); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestRangesLineUpAcrossTopics(t *testing.T) {
	a, b := testTopic(1, 3), testTopic(2, 3)
	got := assignRanges([]demand{{a, []int{0, 1}}, {b, []int{0, 1}}}, make([]Assignment, 2))
	if want := []Assignment{{{a.ID, 0}, {a.ID, 1}, {b.ID, 0}, {b.ID, 1}}, {{a.ID, 2}, {b.ID, 2}}}; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v", got)
	}
}

func BenchmarkAMemberJoinsTheLargestGroup(b *testing.B) {
	everyone := make([]int, MaxMembers)
	for i := range everyone {
		everyone[i] = i
	}
	var before, after []demand
	for number := range 100 {
		topic := testTopic(number, MaxPartitions/100)
		before, after = append(before, demand{topic, everyone[:MaxMembers-1]}), append(after, demand{topic, everyone})
	}
	present := assignUniformly(before, make([]Assignment, MaxMembers))
	for b.Loop() {
		assignUniformly(after, present)
	}
}
