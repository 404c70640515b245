package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/groups"
	"waybill/internal/broker/log"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/txn"
	"waybill/internal/observe/alert"
	"waybill/internal/text/units"
)

const (
	seesTransactions  = auth.Publish | auth.View
	maxIDPatternBytes = 1024
	// maxProducersListed bounds one answer, since each of its partitions may remember tens of thousands.
	maxProducersListed = 1 << 18
)

// transactionStates has Kafka's names, first those of each txn.State. A filter may name the rest, and matches nothing by them.
var transactionStates = []string{
	txn.Empty: "Empty", txn.Open: "Ongoing", txn.Committed: "CompleteCommit", txn.Aborted: "CompleteAbort",
	"PrepareCommit", "PrepareAbort", "PrepareEpochFence", "Dead",
}

func startMillis(s transactions.Summary) int64 {
	if s.StartedAt.IsZero() {
		return -1
	}
	return s.StartedAt.UnixMilli()
}

func (r *request) listTransactions(req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) {
	states := map[string]bool{}
	for _, name := range distinct(req.StateFilters, itself) {
		if states[name] = true; !slices.Contains(transactionStates, name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}
	pattern, err := wholeMatch(text(req.TransactionalIDPattern))
	var all []transactions.Summary
	if err == nil && r.user.MaySome(seesTransactions, auth.Group) {
		all, err = r.ns.Transactions.List()
		all = scope.Only(r.user, seesTransactions, auth.Group, all, func(s transactions.Summary) string { return s.Name })
	}
	if resp.ErrorCode = transactionCodes.of(err); err != nil {
		return
	}
	slices.Sort(req.ProducerIDFilters)
	now := r.ns.Now().UnixMilli()
	for _, s := range all {
		_, named := slices.BinarySearch(req.ProducerIDFilters, s.ID)
		switch state := transactionStates[s.State]; {
		case len(states) > 0 && !states[state]:
		case len(req.ProducerIDFilters) > 0 && !named:
		case req.Version >= 1 && req.DurationFilterMillis >= 0 && now-startMillis(s) <= req.DurationFilterMillis:
		case pattern != nil && !pattern.MatchString(s.Name):
		default:
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: s.Name, ProducerID: s.ID, TransactionState: state,
			})
		}
	}
}

// wholeMatch returns nil for no pattern.
func wholeMatch(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	if len(pattern) <= maxIDPatternBytes {
		if compiled, err := regexp.Compile("^(?:" + pattern + ")$"); err == nil {
			return compiled, nil
		}
	}
	return nil, kerr.InvalidRegularExpression
}

func (r *request) describeTransactions(req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) {
	for _, name := range distinct(req.TransactionalIDs, itself) {
		out := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: name}
		s, partitions, err := r.ns.Transactions.Describe(name)
		switch {
		case !r.user.May(seesTransactions, auth.Group, name):
			err = kerr.TransactionalIDAuthorizationFailed
		case name == "":
			err = kerr.InvalidRequest
		case errors.Is(err, errs.ErrNotFound):
			err = kerr.TransactionalIDNotFound
		}
		if out.ErrorCode = transactionCodes.of(err); err == nil {
			out.State, out.TimeoutMillis, out.StartTimestamp = transactionStates[s.State], int32(s.Timeout.Milliseconds()), startMillis(s)
			out.ProducerID, out.ProducerEpoch = s.ID, s.Epoch
			for _, at := range scope.Only(r.user, auth.AnyRole, auth.Topic, partitions, func(p groups.TopicPartition) string { return p.Topic }) {
				if len(out.Topics) == 0 || out.Topics[len(out.Topics)-1].Topic != at.Topic {
					out.Topics = append(out.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: at.Topic})
				}
				last := &out.Topics[len(out.Topics)-1]
				last.Partitions = append(last.Partitions, at.Partition)
			}
		}
		resp.TransactionStates = append(resp.TransactionStates, out)
	}
}

func (r *request) describeProducers(req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse) {
	listed := 0
	for _, t := range req.Topics {
		target := r.openLog(topicRef{name: t.Topic}, auth.AnyRole)
		answer := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			var producers []log.ActiveProducer
			_, err := target.partition(index, noEpoch)
			if err == nil && listed >= maxProducersListed {
				err = refuse(kerr.PolicyViolation, "the answer has %d producers already: ask for fewer partitions", listed)
			} else if err == nil {
				producers, err = r.ns.Logs.Producers(target.Name, index)
			}
			out := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
			out.ErrorCode, out.ErrorMessage = partitionCodes.explain(err)
			slices.SortFunc(producers, func(a, b log.ActiveProducer) int { return cmp.Compare(a.ID, b.ID) })
			for _, p := range producers {
				out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.SeenAt,
					CoordinatorEpoch: -1, CurrentTxnStartOffset: p.TransactionStart,
				})
			}
			listed, answer.Partitions = listed+len(producers), append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

// writeTxnMarkers is how Kafka's admin client aborts a transaction.
func (r *request) writeTxnMarkers(req *kmsg.WriteTxnMarkersRequest, resp *kmsg.WriteTxnMarkersResponse) {
	for _, m := range req.Markers {
		marker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				var err error
				switch {
				case !r.user.Can(auth.Admin):
					err = kerr.ClusterAuthorizationFailed
				case m.Committed: // Only its producer knows whether a transaction is whole.
					err = kerr.InvalidRequest
				default:
					err = r.ns.admin.AbortTransaction(r.working, txn.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, groups.TopicPartition{Topic: t.Topic, Partition: index})
				}
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: partitionCodes.of(writeRefusal(err, false)),
				})
			}
			marker.Topics = append(marker.Topics, topic)
		}
		resp.Markers = append(resp.Markers, marker)
	}
}

const (
	// TransactionHanging is the kind of alert for a transaction that holds its readers back.
	TransactionHanging = "transaction_hanging"
	// A transaction hangs once it has been silent for half of a producer's usual timeout, or open for long.
	hangsWhenSilentFor = 30 * time.Second
	hangsWhenOpenFor   = 5 * time.Minute
	// maxHangingAlerts keeps an outage of many producers from raising an alert for each.
	maxHangingAlerts = 20
)

// TransactionAlerts is an alert.Check.
func TransactionAlerts(_ context.Context, ns *broker.Namespace) ([]alert.Condition, error) {
	open, err := ns.Transactions.Open()
	now := ns.Now()
	hanging := slices.DeleteFunc(open, func(s transactions.Summary) bool {
		return now.Sub(s.ActiveAt) < hangsWhenSilentFor && now.Sub(s.StartedAt) < hangsWhenOpenFor
	})
	slices.SortStableFunc(hanging, func(a, b transactions.Summary) int { return a.StartedAt.Compare(b.StartedAt) })
	var conditions []alert.Condition
	for _, s := range hanging[:min(len(hanging), maxHangingAlerts)] {
		conditions = append(conditions, alert.Condition{Relearn: hangsWhenSilentFor, Alert: alert.Alert{
			Kind: TransactionHanging, Subject: s.Name, Severity: alert.Warning, Since: s.StartedAt,
			Detail: fmt.Sprintf("The Kafka transaction of %s (producer %d) is still open. Readers of its partitions and later events of its keys wait for it. It will be aborted %s after it began, or by `waybill transaction abort`.",
				s.Name, s.ID, units.Roughly(s.Timeout, " ")),
		}})
	}
	return conditions, err
}
