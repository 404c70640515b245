package group

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// maxBalanceSteps bounds the search for moves, which subscriptions that overlap in many ways make
// long. Past it the targets are as valid, and only less even.
const maxBalanceSteps = 200_000_000

// pool is the topics that the same members ask for, whose partitions are therefore interchangeable.
type pool struct {
	subscribers []int
	topics      []Topic
}

// lot is what one member has of a pool.
type lot struct {
	pool       *pool
	partitions []Partition
}

// division is a uniform assignment in the making.
type division struct {
	// lots and loads are by member. A load is a count of partitions.
	lots  [][]lot
	loads []int
	steps int
}

// assignUniformly leaves partitions where they are, deals out the rest, and then moves one at a time
// until no member has two more than another who could take one from it. Among members with the same
// topics, no even division moves fewer.
func assignUniformly(demands []demand, present []Assignment) []Assignment {
	pools, poolOf := poolTopics(demands)
	d := division{lots: make([][]lot, len(present)), loads: make([]int, len(present))}
	// dealt has an entry for each partition that exists.
	dealt := map[TopicID][]bool{}
	for _, asked := range demands {
		dealt[asked.ID] = make([]bool, asked.Partitions)
	}
	for member, target := range present {
		for _, p := range target {
			if from := poolOf[p.Topic]; int(p.Index) < len(dealt[p.Topic]) && from.offersTo(member) {
				d.give(member, from, p)
				dealt[p.Topic][p.Index] = true
			}
		}
	}
	for _, from := range pools {
		for _, topic := range from.topics {
			for index, kept := range dealt[topic.ID] {
				if !kept {
					d.give(d.lightest(from), from, Partition{topic.ID, int32(index)})
				}
			}
		}
	}
	// A lot is given away from its end. In this order that takes some of each topic, and not all of one.
	for _, lots := range d.lots {
		for _, l := range lots {
			slices.SortFunc(l.partitions, func(a, b Partition) int { return cmp.Or(cmp.Compare(a.Index, b.Index), a.compare(b)) })
		}
	}
	for moved := true; moved; {
		moved = d.balance()
	}

	targets := make([]Assignment, len(present))
	for member, lots := range d.lots {
		var partitions []Partition
		for _, l := range lots {
			partitions = append(partitions, l.partitions...)
		}
		targets[member] = NewAssignment(partitions)
	}
	return targets
}

// poolTopics puts first the pools with the fewest subscribers, which leave the least choice.
func poolTopics(demands []demand) (pools []*pool, poolOf map[TopicID]*pool) {
	poolOf = make(map[TopicID]*pool, len(demands))
	bySubscribers := map[string]*pool{}
	var key []byte
	for _, d := range demands {
		key = key[:0]
		for _, member := range d.subscribers {
			key = binary.AppendUvarint(key, uint64(member))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{subscribers: d.subscribers}
			bySubscribers[string(key)], pools = p, append(pools, p)
		}
		p.topics, poolOf[d.ID] = append(p.topics, d.Topic), p
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.subscribers), len(b.subscribers)) })
	return pools, poolOf
}

func (p *pool) offersTo(member int) bool {
	_, found := slices.BinarySearch(p.subscribers, member)
	return found
}

// give looks at the latest lots first, since partitions come in runs of one pool.
func (d *division) give(member int, from *pool, p Partition) {
	d.loads[member]++
	lots := d.lots[member]
	for i := len(lots) - 1; i >= 0; i-- {
		if lots[i].pool == from {
			lots[i].partitions = append(lots[i].partitions, p)
			return
		}
	}
	d.lots[member] = append(lots, lot{from, []Partition{p}})
}

func (d *division) lightest(p *pool) int {
	lightest := p.subscribers[0]
	for _, member := range p.subscribers {
		if d.loads[member] < d.loads[lightest] {
			lightest = member
		}
	}
	return lightest
}

// balance has the heaviest member give a partition away, again and again, and passes over one that
// cannot. It reports whether any moved, which may have made room for those that it passed over.
func (d *division) balance() (moved bool) {
	stuck := make([]bool, len(d.loads))
	for d.steps < maxBalanceSteps {
		giver := -1
		for member, load := range d.loads {
			if !stuck[member] && (giver < 0 || load > d.loads[giver]) {
				giver = member
			}
		}
		if d.steps += len(d.loads); giver < 0 || d.loads[giver]-slices.Min(d.loads) < 2 {
			break
		}
		stuck[giver] = !d.shed(giver)
		moved = moved || !stuck[giver]
	}
	return moved
}

// shed moves a partition to the lightest member that can take one, unless that evens nothing out.
func (d *division) shed(giver int) bool {
	var from *lot
	taker, below := -1, d.loads[giver]-1
	for i := range d.lots[giver] {
		l := &d.lots[giver][i]
		if d.steps++; len(l.partitions) == 0 {
			continue
		}
		d.steps += len(l.pool.subscribers)
		if member := d.lightest(l.pool); d.loads[member] < below {
			from, taker, below = l, member, d.loads[member]
		}
	}
	if from == nil {
		return false
	}
	last := len(from.partitions) - 1
	d.give(taker, from.pool, from.partitions[last])
	from.partitions = from.partitions[:last]
	d.loads[giver]--
	return true
}
