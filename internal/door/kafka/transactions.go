package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/group"
	"waybill/internal/core/txn"
)

const readCommitted = 1

// A client shows that it follows KIP-890 by the versions of its requests.
const (
	firstImplicitProduce = 12
	firstImplicitOffsets = 5
	firstImplicitEnd     = 5
)

// The first versions whose clients know PRODUCER_FENCED, and TRANSACTION_ABORTABLE.
const (
	firstFencedInit  = 4
	firstFencedOther = 2

	firstAbortableProduce = 11
	firstAbortableOffsets = 4
)

var transactionCodes = codes{
	{auth.ErrForbidden, kerr.TransactionalIDAuthorizationFailed},
	{txn.ErrFenced, kerr.ProducerFenced},
	{txn.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
	{txn.ErrState, kerr.InvalidTxnState},
	{txn.ErrNotAdded, kerr.TransactionAbortable},
	{txn.ErrTimeout, kerr.InvalidTransactionTimeout},
	{errs.ErrNotFound, kerr.UnknownTopicOrPartition},
	{errs.ErrTooLarge, kerr.PolicyViolation},
	{errs.ErrInvalid, kerr.InvalidRequest},
	{errs.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{errs.ErrOutcomeUnknown, kerr.CoordinatorNotAvailable},
	{context.Canceled, kerr.NotCoordinator},
}

// coordinatorCode is for a request that goes to a transaction's coordinator.
func coordinatorCode(err error, knowsFenced bool) int16 {
	if errors.Is(err, txn.ErrFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return transactionCodes.of(err)
}

// writeRefusal words a transaction's refusal of a batch or of offsets, which Kafka's clients expect in
// other codes than the coordinator's. It leaves any other error as it is.
func writeRefusal(err error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, txn.ErrFenced):
		return refuse(kerr.InvalidProducerEpoch, "%v", err)
	case errors.Is(err, txn.ErrUnknownProducer):
		return refuse(kerr.InvalidProducerIDMapping, "%v", err)
	case errors.Is(err, txn.ErrNotAdded) && knowsAbortable:
		return refuse(kerr.TransactionAbortable, "%v", err)
	case errors.Is(err, txn.ErrNotAdded), errors.Is(err, txn.ErrState):
		return refuse(kerr.InvalidTxnState, "%v", err)
	}
	return err
}

func caller(name string, producerID int64, epoch int16, implicit bool) transactions.Caller {
	return transactions.Caller{Name: name, Producer: txn.Producer{ID: producerID, Epoch: epoch}, Implicit: implicit}
}

func (r *request) mayTransact(name string) error {
	err := r.user.Check(auth.Publish, auth.Group, name)
	if err == nil && name == "" {
		err = kerr.InvalidRequest
	}
	return err
}

func (r *request) initTransactions(req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	given, claim := txn.NoProducer, txn.NoProducer
	if req.Version >= 3 {
		claim = txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	}
	err := r.mayTransact(*req.TransactionalID)
	if err == nil && (claim.ID == -1) != (claim.Epoch == -1) {
		err = kerr.InvalidRequest
	}
	if err == nil {
		given, err = r.ns.Transactions.Start(r.working, *req.TransactionalID, milliseconds(req.TransactionTimeoutMillis), claim)
	}
	if resp.ErrorCode = coordinatorCode(err, req.Version >= firstFencedInit); err != nil {
		given = txn.NoProducer
	}
	resp.ProducerID, resp.ProducerEpoch = given.ID, given.Epoch
}

func (r *request) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	if req.Version >= 4 {
		for _, asked := range req.Transactions {
			resp.Transactions = append(resp.Transactions, r.addPartitions(asked, req.Version))
		}
		return
	}

	// Older versions say the same about one transaction, in types of their own.
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range r.addPartitions(asked, req.Version).Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// addPartitions adds all of them or none.
func (r *request) addPartitions(asked kmsg.AddPartitionsToTxnRequestTransaction, version int16) kmsg.AddPartitionsToTxnResponseTransaction {
	out := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
	from, refused := caller(asked.TransactionalID, asked.ProducerID, asked.ProducerEpoch, false), r.mayTransact(asked.TransactionalID)
	var partitions []groups.TopicPartition
	var existing []*int16
	needed := auth.Publish
	if refused != nil {
		needed = auth.AnyRole // The id's refusal is the one to give.
	}
	for _, t := range asked.Topics {
		target := r.openLog(topicRef{name: t.Topic}, needed)
		indexes := distinct(t.Partitions, itself)
		answers := make([]kmsg.AddPartitionsToTxnResponseTransactionTopicPartition, len(indexes))
		out.Topics = append(out.Topics, kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic, Partitions: answers})
		for i, index := range indexes {
			_, err := target.partition(index, noEpoch)
			if answers[i].Partition, answers[i].ErrorCode = index, transactionCodes.of(err); err == nil {
				partitions, existing = append(partitions, groups.TopicPartition{Topic: t.Topic, Partition: index}), append(existing, &answers[i].ErrorCode)
			} else {
				refused = cmp.Or(refused, error(kerr.OperationNotAttempted))
			}
		}
	}
	if refused == nil && !asked.VerifyOnly {
		refused = r.ns.Transactions.AddPartitions(r.working, from, partitions)
	}
	for i, code := range existing {
		err := refused
		if err == nil && asked.VerifyOnly {
			err = r.ns.Transactions.Verify(from, partitions[i])
		}
		*code = coordinatorCode(err, version >= firstFencedOther)
	}
	return out
}

func (r *request) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	err := r.mayTransact(req.TransactionalID)
	if err == nil && !r.user.May(auth.Consume, auth.Group, req.Group) {
		err = kerr.GroupAuthorizationFailed
	}
	if err == nil {
		err = r.ns.Transactions.AllowOffsets(r.working, caller(req.TransactionalID, req.ProducerID, req.ProducerEpoch, false))
	}
	resp.ErrorCode = coordinatorCode(err, req.Version >= firstFencedOther)
}

func (r *request) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
	var positions []groups.Position
	var accepted []*int16
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.Consume)
		partitions := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: partitions})
		for i, p := range t.Partitions {
			_, err := target.partition(p.Partition, noEpoch)
			switch {
			case !r.user.May(auth.Publish, auth.Group, req.TransactionalID):
				err = kerr.TransactionalIDAuthorizationFailed
			case !r.user.May(auth.Consume, auth.Group, req.Group):
				err = kerr.GroupAuthorizationFailed
			case errors.Is(err, errs.ErrNotFound):
				err = kerr.UnknownTopicOrPartition
			case len(text(p.Metadata)) > groups.MaxOffsetMetadataBytes:
				err = kerr.OffsetMetadataTooLarge
			}
			if partitions[i].Partition, partitions[i].ErrorCode = p.Partition, groupCodes.of(err); err != nil {
				continue
			}
			accepted = append(accepted, &partitions[i].ErrorCode)
			positions = append(positions, groups.Position{
				TopicPartition: groups.TopicPartition{Topic: t.Topic, Partition: p.Partition},
				Offset:         p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: text(p.Metadata),
			})
		}
	}
	if len(positions) == 0 {
		return
	}
	err := writeRefusal(r.stageOffsets(req, positions), req.Version >= firstAbortableOffsets)
	switch {
	case errors.Is(err, errs.ErrNotFound):
		err = kerr.UnknownTopicOrPartition // It was deleted a moment ago.
	case errors.Is(err, errs.ErrTooLarge):
		err = kerr.InvalidCommitOffsetSize
	}
	for _, code := range accepted {
		*code = groupCodes.of(err)
	}
}

func (r *request) stageOffsets(req *kmsg.TxnOffsetCommitRequest, positions []groups.Position) error {
	if req.Version < 3 {
		req.Generation = -1
	}
	from := caller(req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Version >= firstImplicitOffsets)
	var stored *commit.Commit
	member := group.Committer{Identity: identity(req.MemberID, req.InstanceID, req.Generation), Transactional: true}
	err := r.asCommitter(req.Group, member, positions, func() (err error) {
		stored, err = r.ns.Transactions.BeginStageOffsets(r.working, from, req.Group, positions)
		return err
	})
	if err != nil {
		return err
	}
	return stored.Wait(r.working)
}

// stableOffsets runs read. With requireStable it withholds the offsets that an open transaction may
// yet replace, so that a partition's new owner does not start from before what its last one has done.
func (r *request) stableOffsets(groupName string, requireStable bool, read func() kmsg.OffsetFetchResponseGroup) kmsg.OffsetFetchResponseGroup {
	if !requireStable {
		return read()
	}
	// In the other order, a commit between the two would let an old offset pass as stable.
	unstable, err := r.ns.Transactions.Unstable(r.working, groupName)
	if err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: groupName, ErrorCode: groupCodes.of(err)}
	}
	out := read()
	for _, t := range out.Topics {
		if len(unstable) > 0 && t.Topic == "" {
			named, _ := r.ns.Topics.ByUID(t.TopicID) // If there is none, read has said so.
			t.Topic = named.Name
		}
		for i, p := range t.Partitions {
			if p.ErrorCode == 0 && unstable[groups.TopicPartition{Topic: t.Topic, Partition: p.Partition}] {
				t.Partitions[i] = kmsg.OffsetFetchResponseGroupTopicPartition{
					Partition: p.Partition, Offset: -1, LeaderEpoch: noEpoch, Metadata: new(""), ErrorCode: kerr.UnstableOffsetCommit.Code,
				}
			}
		}
	}
	return out
}

func (r *request) endTxn(req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	var next txn.Producer
	err := r.mayTransact(req.TransactionalID)
	if err == nil {
		next, err = r.ns.Transactions.End(r.working, caller(req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Version >= firstImplicitEnd), req.Commit)
	}
	if resp.ErrorCode = coordinatorCode(err, req.Version >= firstFencedOther); err != nil {
		next = txn.NoProducer
	}
	resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
}
