package cluster

import (
	"cmp"
	"slices"

	"waybill/internal/base/lists"
	"waybill/internal/store/postgres"
)

// view is one reading of the membership: members by ID, assignments by namespace.
type view struct {
	members     []postgres.Member
	assignments []postgres.Assignment
}

func (v view) member(id int32) (postgres.Member, bool) {
	return find(v.members, id, func(m postgres.Member) int32 { return m.ID })
}

func (v view) assignment(namespace string) (postgres.Assignment, bool) {
	return find(v.assignments, namespace, func(a postgres.Assignment) string { return a.Namespace })
}

func find[T any, K cmp.Ordered](sorted []T, key K, keyOf func(T) K) (item T, found bool) {
	i, found := slices.BinarySearchFunc(sorted, key, func(item T, key K) int { return cmp.Compare(keyOf(item), key) })
	if found {
		item = sorted[i]
	}
	return item, found
}

// named finds a live node. If a restart left two of a name, the newer counts.
func (v view) named(name string) (postgres.Member, bool) {
	for _, m := range slices.Backward(v.members) {
		if m.Name == name && !m.Expired {
			return m, true
		}
	}
	return postgres.Member{}, false
}

// move takes a namespace from a node, or from nobody (zero), to another.
type move struct {
	namespace string
	from, to  int32
}

// plan lists the moves after which every namespace has an owner, each is on its preferred node
// if that is up, and the others are as even as they can be. A move cuts connections, so it makes
// no more than it must. Every node reaches the same plan from the same view.
func (v view) plan() []move {
	up := lists.Filter(v.members, func(m postgres.Member) bool { return !m.Expired })
	live := lists.Map(up, func(m postgres.Member) int32 { return m.ID })
	load := map[int32]int{}
	if len(live) == 0 {
		return nil
	}
	byLoad := func(a, b int32) int { return cmp.Compare(load[a], load[b]) }

	// targets is parallel to v.assignments. Those of an expired node wait until it is removed.
	targets := make([]int32, len(v.assignments))
	movable := map[int32][]int{}
	for i, a := range v.assignments {
		targets[i] = a.Node
		if preferred, up := v.named(a.PreferredNode); up {
			targets[i] = preferred.ID
		} else {
			movable[a.Node] = append(movable[a.Node], i)
		}
		load[targets[i]]++
	}
	for _, i := range movable[0] {
		targets[i] = slices.MinFunc(live, byLoad)
		load[targets[i]]++
	}
	for {
		givers := lists.Filter(live, func(id int32) bool { return len(movable[id]) > 0 })
		if len(givers) == 0 {
			break
		}
		from, to := slices.MaxFunc(givers, byLoad), slices.MinFunc(live, byLoad)
		if load[from]-load[to] <= 1 {
			break
		}
		last := len(movable[from]) - 1
		targets[movable[from][last]], movable[from] = to, movable[from][:last]
		load[from]--
		load[to]++
	}

	var moves []move
	for i, a := range v.assignments {
		if targets[i] != a.Node {
			moves = append(moves, move{a.Namespace, a.Node, targets[i]})
		}
	}
	return moves
}
