package admin

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/groups"
	"waybill/internal/core/txn"
)

// AbortTransaction aborts the whole Kafka transaction that a producer has open in a partition. If it
// has none there, nothing is done or recorded.
func (o Operator) AbortTransaction(ctx context.Context, producer txn.Producer, in groups.TopicPartition) error {
	name, err := o.Namespace.Transactions.Abort(context.WithoutCancel(ctx), producer, in)
	if err == nil && name != "" {
		action := audit.On(audit.Abort, "transaction", name)
		action.Detail = fmt.Sprintf("producer %d, epoch %d, found in %s partition %d", producer.ID, producer.Epoch, in.Topic, in.Partition)
		o.Record(ctx, action)
	}
	return err
}

// AbortTransactionOf aborts what a transactional id has open. A startedAt that is not zero must be the transaction's.
func (o Operator) AbortTransactionOf(ctx context.Context, name string, startedAt time.Time) error {
	aborted, err := o.Namespace.Transactions.AbortNamed(context.WithoutCancel(ctx), name, startedAt)
	if err == nil {
		action := audit.On(audit.Abort, "transaction", name)
		action.Detail = fmt.Sprintf("producer %d, epoch %d", aborted.ID, aborted.Epoch)
		o.Record(ctx, action)
	}
	return err
}
