package history

import "slices"

// GroupOffset is a Kafka group's place in one partition.
type GroupOffset struct {
	Group string
	Position
}

// OffsetCall is a commit of a group's offset, or a read of it. A read of a partition that has none has the offset -1.
type OffsetCall struct {
	Span
	GroupOffset
}

// BeginCommit is called before the first byte is sent.
func (h *History) BeginCommit(o GroupOffset) *OffsetCall {
	return add(h, &h.Commits, &OffsetCall{Span{Began: h.Now()}, o})
}

// ReadOffset records an answer that has just come.
func (h *History) ReadOffset(asked Moment, o GroupOffset) {
	add(h, &h.OffsetReads, OffsetCall{Span{asked, h.Now(), Done}, o})
}

// checkOffsets holds each offset to the rule of a register: a read gives what some commit wrote, unless another had surely replaced that.
func (c *checker) checkOffsets() {
	place := func(o GroupOffset) GroupOffset { o.Offset = 0; return o }
	commits := map[GroupOffset][]*OffsetCall{}
	for _, commit := range c.Commits {
		commits[place(commit.GroupOffset)] = append(commits[place(commit.GroupOffset)], commit)
	}
	for _, read := range c.OffsetReads {
		all := commits[place(read.GroupOffset)]
		var replacedBefore Moment
		for _, commit := range all {
			if commit.Outcome == Done && commit.Ended < read.Began {
				replacedBefore = max(replacedBefore, commit.Began)
			}
		}
		explains := func(commit *OffsetCall) bool {
			return commit.Offset == read.Offset && commit.Began < read.Ended &&
				(commit.Outcome == Unknown || commit.Outcome == Done && commit.Ended > replacedBefore)
		}
		if isUnset := read.Offset == -1 && replacedBefore == 0; !isUnset && !slices.ContainsFunc(all, explains) {
			c.report(OffsetWrong, "%v was read between the moments %d and %d", read.GroupOffset, read.Began, read.Ended)
		}
	}
}
