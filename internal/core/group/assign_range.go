package group

// assignRanges cuts each topic into runs, one for each of its subscribers. Topics with the same
// subscribers and as many partitions are cut alike, so one member sees a key in all of them.
func assignRanges(demands []demand, present []Assignment) []Assignment {
	targets := make([]Assignment, len(present))
	for _, d := range demands {
		each, extra := int(d.Partitions)/len(d.subscribers), int(d.Partitions)%len(d.subscribers)
		var next int32
		for rank, member := range d.subscribers {
			count := each
			if rank < extra {
				count++
			}
			for range count {
				targets[member] = append(targets[member], Partition{d.ID, next})
				next++
			}
		}
	}
	for i, target := range targets {
		targets[i] = NewAssignment(target)
	}
	return targets
}
