package broker_test

import (
	"flag"
	"fmt"
	"testing"

	"waybill/internal/broker/brokertest"
)

var modelSeeds = flag.Uint64("seeds", 12, "how many seeds the model test runs")

func TestModel(t *testing.T) {
	seeds := *modelSeeds
	if testing.Short() {
		seeds = min(seeds, 4)
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			brokertest.RunModel(t, brokertest.NewCrashableDisk(t), seed, 220)
		})
	}
}
