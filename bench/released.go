package main

import (
	"fmt"
	"slices"

	"waybill/interop/harness"
)

// releaseRounds is enough to tell a few percent from noise. It is even, so that each side goes first as often.
const releaseRounds = 14

// besideRelease replaces each comparison's peers with the released program, which does the same
// work for the same client as the program of this tree.
func besideRelease(chosen []comparison) ([]comparison, error) {
	for _, c := range chosen {
		if c.growth || c.contenders[0].startProgram == nil {
			return nil, fmt.Errorf("%s cannot run with -released: name others, such as client, amqp and kafka", c.name)
		}
	}
	release, err := harness.BuildRelease(harness.ReleasedCommit)
	if err != nil {
		return nil, err
	}
	for i := range chosen {
		c := &chosen[i]
		ours := c.contenders[0]
		released := contender{name: "release " + harness.ReleasedCommit, durability: ours.durability, start: ours.startProgram(release.Program)}
		var targets []target
		for _, t := range c.targets {
			if t = (target{unit: t.unit, of: ours.name, over: released.name}); t.unit == perSecond {
				t.atLeast = 0.95
			}
			targets = append(targets, t)
		}
		c.contenders, c.targets, c.alternate = []contender{ours, released}, slices.Compact(targets), true
	}
	return chosen, nil
}
