package sqs

import (
	"errors"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/quotas"
	"waybill/internal/door/common/awsapi"
)

// errorKind is one of SQS's errors.
type errorKind awsapi.ErrorKind

func plain(status int, name string) errorKind { return errorKind{status, name, name} }

func prefixed(status int, name string) errorKind {
	return errorKind{status, name, "AWS.SimpleQueueService." + name}
}

var (
	queueDoesNotExist    = errorKind{http.StatusBadRequest, "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"}
	queueNameExists      = errorKind{http.StatusBadRequest, "QueueNameExists", "QueueAlreadyExists"}
	queueDeletedRecently = prefixed(http.StatusBadRequest, "QueueDeletedRecently")
	purgeInProgress      = prefixed(http.StatusForbidden, "PurgeQueueInProgress")
	unsupportedOperation = errorKind(awsapi.UnsupportedOperation)
	messageNotInflight   = prefixed(http.StatusBadRequest, "MessageNotInflight")

	emptyBatch          = prefixed(http.StatusBadRequest, "EmptyBatchRequest")
	tooManyEntries      = prefixed(http.StatusBadRequest, "TooManyEntriesInBatchRequest")
	entryIDsNotDistinct = prefixed(http.StatusBadRequest, "BatchEntryIdsNotDistinct")
	invalidEntryID      = prefixed(http.StatusBadRequest, "InvalidBatchEntryId")
	batchTooLong        = prefixed(http.StatusBadRequest, "BatchRequestTooLong")

	invalidParameterValue  = errorKind(awsapi.InvalidParameterValue)
	invalidAttributeName   = plain(http.StatusBadRequest, "InvalidAttributeName")
	invalidAttributeValue  = plain(http.StatusBadRequest, "InvalidAttributeValue")
	receiptHandleIsInvalid = plain(http.StatusNotFound, "ReceiptHandleIsInvalid")
	invalidAddress         = plain(http.StatusNotFound, "InvalidAddress")
	resourceNotFound       = plain(http.StatusNotFound, "ResourceNotFoundException")
	requestThrottled       = plain(http.StatusBadRequest, "RequestThrottled")
	overLimit              = plain(http.StatusForbidden, "OverLimit")
)

func (k errorKind) errorf(format string, args ...any) error {
	return awsapi.ErrorKind(k).Errorf(format, args...)
}

var errNoQueue = queueDoesNotExist.errorf("The specified queue does not exist.")

func missing(parameter string) error { return awsapi.Missing(parameter) }

func quoted(text string) string { return awsapi.Quoted(text) }

// bare is quoted without the quotation marks, for the messages in which AWS has none.
func bare(text string) string {
	escaped := quoted(text)
	return escaped[1 : len(escaped)-1]
}

// invalidValue has AWS's wording, as do the reasons that it is given, since programs match on them.
func invalidValue(parameter, value, reason string) error {
	return invalidParameterValue.errorf("Value %s for parameter %s is invalid. Reason: %s", bare(value), parameter, reason)
}

// asAPIError is the one place where the errors of other packages get their SQS codes.
func asAPIError(err error) *awsapi.Error {
	if refusal, ok := errors.AsType[*awsapi.Error](err); ok {
		return refusal
	}
	overQuota := errors.As(err, new(*quotas.Refusal))
	switch {
	case overQuota && awsapi.WorthRetrying(err):
		return asAPIError(requestThrottled.errorf("%v", err))
	case overQuota:
		return asAPIError(overLimit.errorf("%v", err))
	case errors.Is(err, errs.ErrNotFound):
		return asAPIError(errNoQueue)
	case errors.Is(err, auth.ErrForbidden), errors.Is(err, errs.ErrExclusive), errors.Is(err, errs.ErrReserved):
		return &awsapi.Error{ErrorKind: awsapi.AccessDenied, Message: err.Error()}
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLarge):
		return &awsapi.Error{ErrorKind: awsapi.InvalidParameterValue, Message: err.Error()}
	case errors.Is(err, errs.ErrConflict):
		return &awsapi.Error{ErrorKind: awsapi.UnsupportedOperation, Message: err.Error()}
	}
	return awsapi.ServerError(err)
}
