package namespaces

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/event"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// crashing keeps what a loss of power would leave just before a deletion's commit, and just after.
type crashing struct {
	*broker.Registry
	disk          *vfs.MemFS
	before, after *vfs.MemFS
}

func (c *crashing) Delete(ctx context.Context, name string) error {
	c.before = c.disk.CrashClone(vfs.CrashCloneCfg{})
	err := c.Registry.Delete(ctx, name)
	c.after = c.disk.CrashClone(vfs.CrashCloneCfg{})
	return err
}

func TestACrashDuringADeletionLeavesAllOrNothingAndTheRecord(t *testing.T) {
	ctx, c := t.Context(), &crashing{disk: vfs.NewCrashableMem()}
	c.Registry = broker.NewRegistry(brokertest.OpenDB(t, c.disk).Opener, broker.Options{}, nil)
	defer c.Close()
	shop := sure(c.Namespace(ctx, "shop"))
	sure(shop.Topics.Put(ctx, "orders", func(*catalog.Topic, bool) error { return nil }))
	// That is more rows than the store deletes one by one.
	const events = 300
	for range events {
		sure(shop.Publish(ctx, broker.Publication{Topic: "orders", Events: make([]event.Event, 1)}))
	}
	o := Operator{
		Server: Server{Directory: c, Connections: new(connections.Registry), Logger: slog.New(slog.DiscardHandler)},
		User:   &auth.User{Namespace: auth.AllNamespaces, Roles: auth.Admin},
	}
	if err := o.Delete(ctx, "shop", nil); err != nil {
		t.Fatal(err)
	}
	for disk, survives := range map[*vfs.MemFS]bool{c.before: true, c.after: false} {
		db := brokertest.OpenDB(t, disk)
		if stored := sure(db.Namespaces()); slices.Contains(stored, "shop") != survives {
			t.Errorf("the store has %q", stored)
		}
		if report := sure(broker.Check(ctx, sure(db.Opener("shop")(ctx)))); (report.Events == events) != survives {
			t.Errorf("found %+v", report)
		}
		restarted := broker.NewRegistry(db.Opener, broker.Options{}, nil)
		actions, _, err := audit.List(ctx, sure(restarted.Namespace(ctx, broker.DefaultNamespace)), audit.Query{})
		if _ = restarted.Close(); err != nil || len(actions) != 1 || actions[0].Count != events || !strings.HasPrefix(actions[0].Detail, "begun") {
			t.Errorf("the log has %+v, %v", actions, err)
		}
	}
}
