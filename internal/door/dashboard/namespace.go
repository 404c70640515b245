package dashboard

import (
	"context"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

// namespace is what this door may do to one by itself. All that edits, repairs or deletes is missing, so
// that it can only go through admin.
type namespace struct {
	engine
	Topics interface {
		Get(name string) (catalog.Topic, error)
		Settings(name string) (catalog.Topic, error)
		List() ([]catalog.Topic, error)
	}
	Subscriptions interface {
		Get(name string) (catalog.Subscription, error)
		Settings(name string) (catalog.Subscription, error)
		Stats(name string) (delivery.Stats, error)
		List() ([]catalog.Subscription, error)
		BlockedKeys(ctx context.Context, name string, cursor uint64, limit int) ([]delivery.BlockedKey, uint64, error)
	}
	Logs interface {
		Partitions(topic string) ([]log.Bounds, error)
		Events(ctx context.Context, topic string, q log.Query) (log.Page, error)
		Event(context.Context, event.ID) (_ *event.Event, topic string, _ error)
	}
	Records interface {
		List(ctx context.Context, subscription string, f delivery.Filter, cursor uint64, limit int) ([]delivery.Record, uint64, error)
		CorrectedBody(ctx context.Context, subscription string, id event.ID) ([]byte, error)
		Trace(context.Context, event.ID) ([]delivery.Record, error)
	}
	Groups interface {
		Get(ctx context.Context, name string) (groups.Group, error)
		List(context.Context) ([]groups.Group, error)
		MeasureAges(context.Context, *groups.Group) error
	}
	// whole is only handed on: to admin, the guard, the alerts and the sources.
	whole *broker.Namespace
	// viewer is set if the parts show only what that user may see.
	viewer *auth.User
}

type engine interface {
	Name() string
	Now() time.Time
	Stats() commit.Stats
}

func partsOf(ns *broker.Namespace) *namespace {
	return &namespace{ns, ns.Topics, ns.Subscriptions, ns.Logs, ns.Records, ns.Groups, ns, nil}
}
