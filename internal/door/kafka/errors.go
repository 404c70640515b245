package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/auth"
	"waybill/internal/broker"
	"waybill/internal/event"
)

const maxMessageBytes = 512

// refusal is one of Kafka's errors with a message of our own.
type refusal struct {
	code    *kerr.Error
	message string
}

func refuse(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.code }

var errNoTransactions = refuse(kerr.TransactionalIDAuthorizationFailed, "Waybill does not support transactions: remove transactional.id")

// codes maps errors to Kafka's; the first match counts. Which code fits depends on what was asked
// about, because it tells the client what to refresh before it tries again.
type codes []struct {
	err  error
	code *kerr.Error
}

var (
	partitionCodes = codes{
		{auth.ErrForbidden, kerr.TopicAuthorizationFailed},
		{event.ErrKafkaCorrupt, kerr.CorruptMessage},
		{event.ErrKafkaInvalid, kerr.InvalidRecord},
		{event.ErrKafkaCodec, kerr.UnsupportedCompressionType},
		{broker.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
		{broker.ErrSequenceGap, kerr.OutOfOrderSequenceNumber},
		{broker.ErrProducerFenced, kerr.InvalidProducerEpoch},
		{broker.ErrNotFound, kerr.UnknownTopicOrPartition},
		{broker.ErrTooLarge, kerr.MessageTooLarge},
		{broker.ErrReserved, kerr.InvalidTopicException}, // as for Kafka's internal topics
		{broker.ErrInvalid, kerr.InvalidRequest},
		{broker.ErrConflict, kerr.InvalidTopicException},
		{broker.ErrDiskShort, kerr.KafkaStorageError},
		{broker.ErrDamaged, kerr.CorruptMessage},
		{broker.ErrUnavailable, kerr.NotLeaderForPartition},
		{broker.ErrOutcomeUnknown, kerr.RequestTimedOut},
		{context.Canceled, kerr.RequestTimedOut},
	}
	topicCodes = codes{
		{auth.ErrForbidden, kerr.TopicAuthorizationFailed},
		{broker.ErrNotFound, kerr.UnknownTopicOrPartition},
		{broker.ErrTooLarge, kerr.PolicyViolation},
		{broker.ErrInvalid, kerr.InvalidRequest},
		{broker.ErrConflict, kerr.InvalidRequest},
		{broker.ErrUnavailable, kerr.LeaderNotAvailable},
		{broker.ErrOutcomeUnknown, kerr.RequestTimedOut},
		{context.Canceled, kerr.RequestTimedOut},
	}
	groupCodes = codes{
		{auth.ErrForbidden, kerr.GroupAuthorizationFailed},
		{broker.ErrNotFound, kerr.GroupIDNotFound},
		{broker.ErrInUse, kerr.NonEmptyGroup},
		{broker.ErrTooLarge, kerr.GroupMaxSizeReached},
		{broker.ErrInvalid, kerr.InvalidGroupID},
		{broker.ErrUnavailable, kerr.CoordinatorNotAvailable},
		{broker.ErrOutcomeUnknown, kerr.CoordinatorNotAvailable},
		{context.Canceled, kerr.NotCoordinator},
	}
	producerIDCodes = codes{
		{auth.ErrForbidden, kerr.ClusterAuthorizationFailed},
		{broker.ErrUnavailable, kerr.CoordinatorLoadInProgress},
		{broker.ErrOutcomeUnknown, kerr.CoordinatorLoadInProgress},
		{context.Canceled, kerr.CoordinatorLoadInProgress},
	}
	loginCodes = codes{
		{auth.ErrUnauthenticated, kerr.SaslAuthenticationFailed},
	}
)

func (c codes) of(err error) int16 {
	if err == nil {
		return 0
	}
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		return own.Code
	}
	for _, m := range c {
		if errors.Is(err, m.err) {
			return m.code.Code
		}
	}
	return kerr.UnknownServerError.Code
}

// explain is for responses that have room for a message.
func (c codes) explain(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	return c.of(err), new(clip(err.Error(), maxMessageBytes))
}

func clip(s string, maxBytes int) string {
	return strings.ToValidUTF8(s[:min(len(s), maxBytes)], "")
}
