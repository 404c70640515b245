package broker_test

import (
	"flag"
	"fmt"
	"testing"

	"waybill/internal/broker/brokertest"
)

var modelSeeds = flag.Uint64("seeds", 12, "how many seeds the model test runs")

func TestModel(t *testing.T) {
	seeds, steps := *modelSeeds, 220
	if testing.Short() {
		seeds, steps = min(seeds, 4), 80
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			brokertest.RunModel(t, brokertest.NewCrashableDisk(t), seed, steps)
		})
	}
}
