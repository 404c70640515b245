// Package proptest runs property tests from a fixed seed, so that the same code always gets the same verdict.
package proptest

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// fixSeed replaces rapid's default of 0, which stands for a random seed.
var fixSeed = sync.OnceValue(func() error {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		return seed.Set("1")
	}
	return nil
})

// Check tries a property on generated inputs. The flags -rapid.seed and -rapid.checks search further.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := fixSeed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property) //nolint:forbidigo // The seed is fixed.
}
