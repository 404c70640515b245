package broker_test

import (
	"context"
	"errors"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
)

func TestPeekCreatesNothing(t *testing.T) {
	registry := brokertest.NewRegistry(t, broker.Options{})
	putTopic := func(ctx context.Context, ns *broker.Namespace, name string) error {
		_, err := ns.Topics.Put(ctx, name, func(*catalog.Topic, bool) error { return nil })
		return err
	}
	registry.PrepareStandIn = func(ctx context.Context, ns *broker.Namespace) {
		if err := putTopic(ctx, ns, "system"); err != nil {
			t.Error(err)
		}
	}
	ctx, endRead := context.WithCancel(t.Context())
	defer endRead()
	ns, err := registry.Peek(ctx, "typo")
	if err != nil {
		t.Fatal(err)
	}
	_, documentsErr := ns.Documents.List(ctx, documents.Query{Kind: "any"})
	_, groupsErr := ns.Groups.List(ctx)
	_, eventsErr := ns.Logs.Events(ctx, "system", log.Query{Limit: 1})
	if err := errors.Join(documentsErr, groupsErr, eventsErr, ns.Tick(ctx)); err != nil {
		t.Errorf("a read failed: %v", err)
	}
	if topics, err := ns.Topics.List(); err != nil || len(topics) != 1 || ns.Name() != "typo" {
		t.Errorf("namespace %q has topics %v, %v", ns.Name(), topics, err)
	}
	closed := ns.Changed()
	endRead()
	<-closed
	if ns.Err() == nil {
		t.Error("the stand-in outlived its read")
	}

	if ns, err = registry.Peek(t.Context(), "typo"); err != nil {
		t.Fatal(err)
	}
	if err := putTopic(t.Context(), ns, "orders"); !errors.Is(err, errs.ErrNotFound) {
		t.Errorf("a change gave %v", err)
	}
	if _, err := registry.Peek(t.Context(), ""); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("a bad name gave %v", err)
	}
	if made := registry.Namespaces(); len(made) > 0 {
		t.Errorf("namespace %q was created", made[0].Name())
	}

	made, _ := registry.Namespace(t.Context(), "typo")
	if ns, err := registry.Peek(t.Context(), "typo"); err != nil || ns != made {
		t.Errorf("a namespace that exists was not found: %v", err)
	}
}
