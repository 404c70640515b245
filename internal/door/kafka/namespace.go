package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/quotas"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/txn"
)

// namespace is all that a handler can reach of one.
type namespace struct {
	engine
	Topics catalog.Topics
	Logs   log.Logs
	Groups *groups.Groups
	admin  operator

	Transactions transactions.Transactions

	// These are for share groups.
	Subscriptions delivery.Subscriptions
	Workers       delivery.Workers
	Documents     documents.Documents

	Quotas *quotas.Keeper
}

type engine interface {
	Name() string
	Now() time.Time
	Stats() commit.Stats
	PublishFootprint(topic string, events int) int
	Begin(context.Context, broker.Step) ([]broker.Placement, *commit.Commit, error)
}

// operator records in the audit log what it does.
type operator interface {
	DeleteTopic(ctx context.Context, name string, ifUnused bool, expect *int64) error
	TruncateLog(ctx context.Context, topic string, before map[int32]int64) (starts map[int32]int64, _ error)
	DeleteGroup(ctx context.Context, name string) error
	DeleteGroupOffsets(ctx context.Context, name string, partitions []groups.TopicPartition) error
	AbortTransaction(context.Context, txn.Producer, groups.TopicPartition) error
	Record(context.Context, audit.Action)

	DeleteSubscription(ctx context.Context, name string, guard delivery.DeleteGuard, expect *int64) (delivery.Stats, error)
	ResetShareGroup(ctx context.Context, name string, topic catalog.Topic, offsets map[int32]int64) error
	DetachShareGroup(ctx context.Context, name string, topic catalog.Topic) error
}

// mayOpen keeps a user with no rights, such as one of a deleted namespace, from making it by a request that is then refused.
func (c *conn) mayOpen(name string) bool {
	if c.user.MaySome(auth.AnyRole, auth.Kinds...) {
		return true
	}
	ctx, cancel := context.WithCancel(c.working)
	defer cancel()
	ns, err := c.cfg.Directory.Peek(ctx, name)
	return err != nil || !ns.IsStandIn()
}

func (r *request) openNamespace(req kmsg.Request) error {
	name, err := r.user.Resolve("")
	if err != nil {
		return err
	}
	ctx, open := r.working, r.cfg.Directory.Namespace
	if r.onlyReads(req) {
		ctx, r.endRead = context.WithCancel(ctx)
		open = r.cfg.Directory.Peek
	} else if !r.mayOpen(name) {
		return r.user.Refusal(auth.AnyRole, "the namespace")
	}
	ns, err := open(ctx, name)
	if err != nil {
		return err
	}
	as := admin.Operator{Namespace: ns, Via: broker.DoorKafka, Logger: r.cfg.Logger}
	if !r.cfg.Users.Open() {
		as.User = r.user.Name
	}
	r.ns = namespace{ns, ns.Topics, ns.Logs, ns.Groups, as, ns.Transactions, ns.Subscriptions, ns.Workers, ns.Documents, ns.Quotas}
	return nil
}

func (ns *namespace) footprintOf(t *kmsg.ProduceRequestTopic, events int) int {
	name := t.Topic
	if name == "" && events >= broker.ManyEvents {
		topic, _ := ns.Topics.ByUID(t.TopicID) // If there is none, the produce will say so.
		name = topic.Name
	}
	return ns.PublishFootprint(name, events)
}
