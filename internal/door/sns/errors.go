package sns

import (
	"cmp"
	"errors"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/core/quota"
	"waybill/internal/door/common/awsapi"
)

var (
	invalidParameter          = awsapi.Plain(http.StatusBadRequest, "InvalidParameter")
	invalidParameterValue     = awsapi.Plain(http.StatusBadRequest, "ParameterValueInvalid")
	invalidAction             = awsapi.Plain(http.StatusBadRequest, "InvalidAction")
	notFound                  = awsapi.Plain(http.StatusNotFound, "NotFound")
	resourceNotFound          = awsapi.Plain(http.StatusNotFound, "ResourceNotFound")
	authorizationError        = awsapi.Plain(http.StatusForbidden, "AuthorizationError")
	throttling                = awsapi.Plain(http.StatusBadRequest, "Throttling")
	topicLimitExceeded        = awsapi.Plain(http.StatusForbidden, "TopicLimitExceeded")
	subscriptionLimitExceeded = awsapi.Plain(http.StatusForbidden, "SubscriptionLimitExceeded")
	tagLimitExceeded          = awsapi.Plain(http.StatusBadRequest, "TagLimitExceeded")
	filterLimitExceeded       = awsapi.Plain(http.StatusForbidden, "FilterPolicyLimitExceeded")

	emptyBatch          = awsapi.Plain(http.StatusBadRequest, "EmptyBatchRequest")
	tooManyEntries      = awsapi.Plain(http.StatusBadRequest, "TooManyEntriesInBatchRequest")
	entryIDsNotDistinct = awsapi.Plain(http.StatusBadRequest, "BatchEntryIdsNotDistinct")
	invalidEntryID      = awsapi.Plain(http.StatusBadRequest, "InvalidBatchEntryId")
	batchTooLong        = awsapi.Plain(http.StatusBadRequest, "BatchRequestTooLong")
)

var (
	errNoTopic        = notFound.Errorf("Topic does not exist")
	errNoSubscription = notFound.Errorf("Subscription does not exist")
	errBadToken       = invalid("Token")
)

// invalid starts as AWS's messages do.
func invalid(format string, args ...any) error {
	return invalidParameter.Errorf("Invalid parameter: "+format, args...)
}

// asAPIError is the one place where the errors of other packages get their SNS codes.
func asAPIError(err error) *awsapi.Error {
	if refusal, ok := errors.AsType[*awsapi.Error](err); ok {
		return refusal
	}
	if refusal, ok := errors.AsType[*quotas.Refusal](err); ok {
		kind := map[quota.Kind]awsapi.ErrorKind{quota.Topics: topicLimitExceeded, quota.Subscriptions: subscriptionLimitExceeded}[refusal.Kind]
		return &awsapi.Error{ErrorKind: cmp.Or(kind, throttling), Message: err.Error()}
	}
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return asAPIError(errNoTopic)
	case errors.Is(err, auth.ErrForbidden), errors.Is(err, errs.ErrExclusive), errors.Is(err, errs.ErrReserved):
		return &awsapi.Error{ErrorKind: authorizationError, Message: err.Error()}
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLarge), errors.Is(err, errs.ErrConflict):
		return asAPIError(invalid("%v", err))
	}
	return awsapi.ServerError(err)
}
