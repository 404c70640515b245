package broker_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
)

func TestANamespaceIsHiddenUntilItHasBeenPrepared(t *testing.T) {
	var registry *broker.Registry
	var prepared *broker.Namespace
	registry = broker.NewRegistry(brokertest.OpenDB(t, vfs.NewMem()).Opener, broker.Options{}, func(ns *broker.Namespace) {
		prepared = ns
		if seen, err := registry.Peek(t.Context(), ns.Name()); err != nil || seen == ns || len(registry.Namespaces()) > 0 {
			t.Errorf("the namespace could be found while it was being prepared (%v)", err)
		}
	})
	defer registry.Close()
	if ns, err := registry.Namespace(t.Context(), "new"); err != nil || ns != prepared || len(registry.Namespaces()) != 1 {
		t.Errorf("the prepared namespace is not the one that is served (%v)", err)
	}
}
