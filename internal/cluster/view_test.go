package cluster

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
	"waybill/internal/store/postgres"
)

func drawView(t *rapid.T) (v view) {
	nodes := int32(rapid.IntRange(1, 5).Draw(t, "nodes"))
	for id := int32(1); id <= nodes; id++ {
		v.members = append(v.members, postgres.Member{ID: id, Name: fmt.Sprint("node", id)})
	}
	for i := range rapid.IntRange(0, 20).Draw(t, "namespaces") {
		v.assignments = append(v.assignments, postgres.Assignment{
			Namespace:     fmt.Sprintf("ns%02d", i),
			Node:          rapid.Int32Range(0, nodes).Draw(t, "owner"),
			PreferredNode: rapid.SampledFrom([]string{"", "", "", "node1", "gone"}).Draw(t, "preferred"),
		})
	}
	return v
}

func TestPlanSettlesEvenly(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		v := drawView(t)
		for _, m := range v.plan() {
			i := slices.IndexFunc(v.assignments, func(a postgres.Assignment) bool { return a.Namespace == m.namespace })
			if v.assignments[i].Node != m.from {
				t.Fatalf("%+v is not from the owner", m)
			}
			v.assignments[i].Node = m.to
		}
		if again := v.plan(); len(again) > 0 {
			t.Fatalf("a second plan has %+v", again)
		}
		load := map[int32]int{}
		for _, a := range v.assignments {
			load[a.Node]++
		}
		for _, a := range v.assignments {
			if a.Node == 0 || (a.PreferredNode == "node1" && a.Node != 1) {
				t.Fatalf("misplaced: %+v", a)
			}
			for _, m := range v.members {
				if a.PreferredNode != "node1" && load[a.Node] > load[m.ID]+1 {
					t.Fatalf("%s could go to node %d: loads %v", a.Namespace, m.ID, load)
				}
			}
		}
	})
}

func TestPlanLeavesAloneWhatItCan(t *testing.T) {
	v := view{
		members: []postgres.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c", Expired: true}},
		assignments: []postgres.Assignment{
			{Namespace: "p", Node: 1}, {Namespace: "q", Node: 1, PreferredNode: "c"}, {Namespace: "r", Node: 2},
			{Namespace: "s", Node: 3}, {Namespace: "t"},
		},
	}
	if got, want := v.plan(), []move{{"t", 0, 2}}; !slices.Equal(got, want) {
		t.Fatalf("plan = %+v, want %+v", got, want)
	}
}
