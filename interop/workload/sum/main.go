// Sum adds up the rounds in the reports of soaks, which it reads from standard input. It fails if a round
// did, if one is there twice, or if a mechanism was never reached.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"waybill/interop/workload"
)

func main() {
	if err := sum(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func sum(in io.Reader, out io.Writer) (failures error) {
	totals, seen := map[string]*workload.Counts{}, map[string]bool{}
	for lines := json.NewDecoder(in); lines.More(); {
		var round workload.Round
		if err := lines.Decode(&round); err != nil {
			return err
		}
		name := fmt.Sprintf("seed %d of the %s soak", round.Seed, round.Soak)
		if seen[name] {
			failures = errors.Join(failures, errors.New(name+" is there twice"))
		}
		if seen[name] = true; round.Failed {
			failures = errors.Join(failures, errors.New(name+" failed"))
		}
		if totals[round.Soak] == nil {
			totals[round.Soak] = &workload.Counts{}
		}
		totals[round.Soak].AddRound(round)
	}
	if len(totals) == 0 {
		return errors.New("there is no round on standard input")
	}
	for _, soak := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(out, "%s%s\n", soak, totals[soak])
		for _, mechanism := range totals[soak].Unreached() {
			failures = errors.Join(failures, fmt.Errorf("the %s soak never reached: %s", soak, mechanism))
		}
	}
	return failures
}
