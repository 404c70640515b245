package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
)

// errorKind is one of AWS's errors. The JSON protocol names it by shape and the Query protocol by
// code; the SDKs that speak JSON still show the code, which they take from a header.
type errorKind struct {
	status      int
	shape, code string
}

func plain(status int, name string) errorKind { return errorKind{status, name, name} }

func prefixed(status int, name string) errorKind {
	return errorKind{status, name, "AWS.SimpleQueueService." + name}
}

var (
	queueDoesNotExist    = errorKind{http.StatusBadRequest, "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"}
	queueNameExists      = errorKind{http.StatusBadRequest, "QueueNameExists", "QueueAlreadyExists"}
	queueDeletedRecently = prefixed(http.StatusBadRequest, "QueueDeletedRecently")
	purgeInProgress      = prefixed(http.StatusForbidden, "PurgeQueueInProgress")
	unsupportedOperation = prefixed(http.StatusBadRequest, "UnsupportedOperation")
	messageNotInflight   = prefixed(http.StatusBadRequest, "MessageNotInflight")

	emptyBatch          = prefixed(http.StatusBadRequest, "EmptyBatchRequest")
	tooManyEntries      = prefixed(http.StatusBadRequest, "TooManyEntriesInBatchRequest")
	entryIDsNotDistinct = prefixed(http.StatusBadRequest, "BatchEntryIdsNotDistinct")
	invalidEntryID      = prefixed(http.StatusBadRequest, "InvalidBatchEntryId")
	batchTooLong        = prefixed(http.StatusBadRequest, "BatchRequestTooLong")

	invalidParameterValue  = errorKind{http.StatusBadRequest, "InvalidParameterValueException", "InvalidParameterValue"}
	requestTooLarge        = errorKind{http.StatusRequestEntityTooLarge, invalidParameterValue.shape, invalidParameterValue.code}
	missingParameter       = errorKind{http.StatusBadRequest, "MissingRequiredParameterException", "MissingParameter"}
	malformedInput         = errorKind{http.StatusBadRequest, "SerializationException", "MalformedInput"}
	missingAction          = plain(http.StatusBadRequest, "MissingAction")
	invalidAction          = plain(http.StatusBadRequest, "InvalidAction")
	invalidAttributeName   = plain(http.StatusBadRequest, "InvalidAttributeName")
	invalidAttributeValue  = plain(http.StatusBadRequest, "InvalidAttributeValue")
	invalidMessageContents = plain(http.StatusBadRequest, "InvalidMessageContents")
	receiptHandleIsInvalid = plain(http.StatusNotFound, "ReceiptHandleIsInvalid")
	invalidAddress         = plain(http.StatusNotFound, "InvalidAddress")
	resourceNotFound       = plain(http.StatusNotFound, "ResourceNotFoundException")
	overLimit              = plain(http.StatusForbidden, "OverLimit")

	missingAuthentication = plain(http.StatusForbidden, "MissingAuthenticationToken")
	incompleteSignature   = plain(http.StatusBadRequest, "IncompleteSignature")
	invalidClientToken    = plain(http.StatusForbidden, "InvalidClientTokenId")
	signatureMismatch     = plain(http.StatusForbidden, "SignatureDoesNotMatch")
	accessDenied          = errorKind{http.StatusForbidden, "AccessDeniedException", "AccessDenied"}

	// The SDKs retry these two.
	serviceUnavailable = plain(http.StatusServiceUnavailable, "ServiceUnavailable")
	internalFailure    = plain(http.StatusInternalServerError, "InternalFailure")
)

func (k errorKind) errorf(format string, args ...any) error {
	return &apiError{k, fmt.Sprintf(format, args...)}
}

func (k errorKind) senderFault() bool { return k.status < http.StatusInternalServerError }

func (k errorKind) fault() string {
	if k.senderFault() {
		return "Sender"
	}
	return "Receiver"
}

// apiError is a refusal as the client will see it.
type apiError struct {
	errorKind
	message string
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

var (
	errNoQueue           = queueDoesNotExist.errorf("The specified queue does not exist.")
	errTooManyParameters = malformedInput.errorf("A request has at most %d parameters.", maxParameters)
)

func missing(parameter string) error {
	return missingParameter.errorf("The request must contain the parameter %s.", parameter)
}

// quoted makes a caller's text short and printable enough to repeat in a message.
func quoted(text string) string { return fmt.Sprintf("%.100q", text) }

// asAPIError is the one place where the errors of other packages get their SQS codes.
func asAPIError(err error) *apiError {
	if refusal, ok := errors.AsType[*apiError](err); ok {
		return refusal
	}
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return asAPIError(errNoQueue)
	case errors.Is(err, auth.ErrForbidden), errors.Is(err, errs.ErrExclusive), errors.Is(err, errs.ErrReserved):
		return &apiError{accessDenied, err.Error()}
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrTooLarge):
		return &apiError{invalidParameterValue, err.Error()}
	case errors.Is(err, errs.ErrConflict):
		return &apiError{unsupportedOperation, err.Error()}
	case worthRetrying(err):
		return &apiError{serviceUnavailable, err.Error()}
	}
	return &apiError{internalFailure, "The request failed; the server's log has the cause, under the request's id."}
}

func worthRetrying(err error) bool {
	return errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrOutcomeUnknown) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func notText(what string) error {
	return invalidMessageContents.errorf(
		"%s has a character outside the allowed set: #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF.", what)
}
