package httpapi

import (
	"context"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
)

// namespace is what this door may do to one by itself. All that edits, repairs or deletes is missing, so
// that it can only go through admin.
type namespace struct {
	engine
	Topics interface {
		Get(name string) (catalog.Topic, error)
		List() ([]catalog.Topic, error)
	}
	Subscriptions interface {
		Get(name string) (catalog.Subscription, error)
		Settings(name string) (catalog.Subscription, error)
		List() ([]catalog.Subscription, error)
		BlockedKeys(ctx context.Context, name string, cursor uint64, limit int) ([]delivery.BlockedKey, uint64, error)
		Stats(name string) (delivery.Stats, error)
		Backlog(ctx context.Context, name string) (delivery.Backlog, error)
		QuickBacklog(ctx context.Context, name string) (delivery.Backlog, error)
	}
	Logs interface {
		Partitions(topic string) ([]log.Bounds, error)
		Compaction(topic string) ([]log.CompactionProgress, error)
		EventBytesNear(id event.ID) int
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
	Workers interface {
		Receive(ctx context.Context, subscription string, opts delivery.ReceiveOptions) ([]delivery.Delivery, error)
		Settle(ctx context.Context, subscription string, outcome ledger.Outcome, receipts ...delivery.Receipt) ([]ledger.Verdict, error)
	}
	Transactions interface {
		Open() ([]transactions.Summary, error)
	}
	// whole is only handed on: to admin, the guard, the alerts and the sources.
	whole *broker.Namespace
}

type engine interface {
	Name() string
	Now() time.Time
	DiskShort() bool
	IsStandIn() bool
	AwaitTurn(context.Context, broker.Publication)
	Publish(context.Context, ...broker.Publication) ([]broker.Placement, error)
	CommitOnce(ctx context.Context, step broker.Step, dedupKey string) (_ []broker.Placement, repeat bool, _ error)
}

func partsOf(ns *broker.Namespace) *namespace {
	return &namespace{ns, ns.Topics, ns.Subscriptions, ns.Logs, ns.Records, ns.Groups, ns.Workers, ns.Transactions, ns}
}

// change is Guard.Change. It leaves the caller in the namespace in which act last ran.
func (s *Server) change(ctx context.Context, c *Caller, act func() error) error {
	if c.Namespace == nil {
		return act()
	}
	return s.guard.Change(ctx, c.Namespace.whole, func(ns *broker.Namespace) error {
		if ns != c.Namespace.whole {
			c.Namespace = partsOf(ns)
			c.narrow()
		}
		return act()
	})
}
