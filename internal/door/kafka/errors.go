package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/core/group"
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
		{errs.ErrNoKey, kerr.InvalidRecord},
		{errs.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
		{errs.ErrSequenceGap, kerr.OutOfOrderSequenceNumber},
		{errs.ErrProducerFenced, kerr.InvalidProducerEpoch},
		{errs.ErrNotFound, kerr.UnknownTopicOrPartition},
		{errs.ErrTooLarge, kerr.MessageTooLarge},
		{errs.ErrReserved, kerr.InvalidTopicException}, // as for Kafka's internal topics
		{errs.ErrInvalid, kerr.InvalidRequest},
		{errs.ErrConflict, kerr.InvalidTopicException},
		{errs.ErrDiskShort, kerr.KafkaStorageError},
		{errs.ErrDamaged, kerr.CorruptMessage},
		{errs.ErrUnavailable, kerr.NotLeaderForPartition},
		{errs.ErrOutcomeUnknown, kerr.RequestTimedOut},
		{context.Canceled, kerr.RequestTimedOut},
	}
	topicCodes = codes{
		{auth.ErrForbidden, kerr.TopicAuthorizationFailed},
		{errs.ErrNotFound, kerr.UnknownTopicOrPartition},
		{errs.ErrTooLarge, kerr.PolicyViolation},
		{errs.ErrInvalid, kerr.InvalidRequest},
		{errs.ErrConflict, kerr.InvalidRequest},
		{errs.ErrUnavailable, kerr.LeaderNotAvailable},
		{errs.ErrOutcomeUnknown, kerr.RequestTimedOut},
		{context.Canceled, kerr.RequestTimedOut},
	}
	groupCodes = codes{
		{auth.ErrForbidden, kerr.GroupAuthorizationFailed},
		{group.ErrUnknownMember, kerr.UnknownMemberID},
		{group.ErrFenced, kerr.FencedInstanceID},
		{group.ErrOldGeneration, kerr.IllegalGeneration},
		{group.ErrRebalancing, kerr.RebalanceInProgress},
		{group.ErrFull, kerr.GroupMaxSizeReached},
		{group.ErrInvited, kerr.MemberIDRequired},
		{group.ErrProtocol, kerr.InconsistentGroupProtocol},
		{group.ErrNoGroup, kerr.GroupIDNotFound},
		{group.ErrOtherType, kerr.GroupIDNotFound},
		{group.ErrFencedEpoch, kerr.FencedMemberEpoch},
		{group.ErrStaleEpoch, kerr.StaleMemberEpoch},
		{group.ErrInstanceInUse, kerr.UnreleasedInstanceID},
		{group.ErrPattern, kerr.InvalidRegularExpression},
		{group.ErrOldRequest, kerr.UnsupportedVersion},
		{errs.ErrNotFound, kerr.GroupIDNotFound},
		{errs.ErrInUse, kerr.NonEmptyGroup},
		{errs.ErrTooLarge, kerr.GroupMaxSizeReached},
		{errs.ErrInvalid, kerr.InvalidGroupID},
		{errs.ErrUnavailable, kerr.CoordinatorNotAvailable},
		{errs.ErrOutcomeUnknown, kerr.CoordinatorNotAvailable},
		{context.Canceled, kerr.NotCoordinator},
	}
	producerIDCodes = codes{
		{auth.ErrForbidden, kerr.ClusterAuthorizationFailed},
		{errs.ErrUnavailable, kerr.CoordinatorLoadInProgress},
		{errs.ErrOutcomeUnknown, kerr.CoordinatorLoadInProgress},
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
