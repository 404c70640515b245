package brokertest

import "testing"

// NeedsFullSize leaves a test of a limit or a volume out of a short run. The race detector makes
// such a test ten times slower, and smaller ones take the same locks.
func NeedsFullSize(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("runs at full size, without -short")
	}
}
