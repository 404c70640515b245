package cluster_test

import (
	"testing"

	"waybill/internal/broker/brokertest"
)

func TestKeysAreFoundOnPostgres(t *testing.T) {
	t.Parallel()
	brokertest.RunKeySearches(t, brokertest.Reopening(openDB(t, newStoreURL(t)).Opener("default")), 1, 60)
}
