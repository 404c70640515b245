package awsapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"waybill/internal/broker/errs"
)

// ErrorKind is one of AWS's errors. The JSON protocol names it by Shape and the Query protocol by
// Code; the SDKs that speak JSON still show the code, which they take from a header.
type ErrorKind struct {
	Status      int
	Shape, Code string
}

// Plain is an error that both protocols name alike.
func Plain(status int, name string) ErrorKind { return ErrorKind{status, name, name} }

// The errors that this package gives, and that its services share.
var (
	InvalidParameterValue  = ErrorKind{http.StatusBadRequest, "InvalidParameterValueException", "InvalidParameterValue"}
	InvalidMessageContents = Plain(http.StatusBadRequest, "InvalidMessageContents")
	UnsupportedOperation   = ErrorKind{http.StatusBadRequest, "UnsupportedOperation", "AWS.SimpleQueueService.UnsupportedOperation"}
	MalformedInput         = ErrorKind{http.StatusBadRequest, "SerializationException", "MalformedInput"}
	AccessDenied           = ErrorKind{http.StatusForbidden, "AccessDeniedException", "AccessDenied"}
	MissingAction          = Plain(http.StatusBadRequest, "MissingAction")
	// The SDKs retry these two.
	ServiceUnavailable = Plain(http.StatusServiceUnavailable, "ServiceUnavailable")
	internalFailure    = Plain(http.StatusInternalServerError, "InternalFailure")

	requestTooLarge       = ErrorKind{http.StatusRequestEntityTooLarge, InvalidParameterValue.Shape, InvalidParameterValue.Code}
	missingParameter      = ErrorKind{http.StatusBadRequest, "MissingRequiredParameterException", "MissingParameter"}
	invalidAction         = Plain(http.StatusBadRequest, "InvalidAction")
	missingAuthentication = Plain(http.StatusForbidden, "MissingAuthenticationToken")
	incompleteSignature   = Plain(http.StatusBadRequest, "IncompleteSignature")
	invalidClientToken    = Plain(http.StatusForbidden, "InvalidClientTokenId")
	signatureMismatch     = Plain(http.StatusForbidden, "SignatureDoesNotMatch")
)

// ErrTooManyParameters is for a request past MaxParameters.
var ErrTooManyParameters = MalformedInput.Errorf("A request has at most %d parameters.", MaxParameters)

// Errorf words an error of this kind.
func (k ErrorKind) Errorf(format string, args ...any) error {
	return &Error{k, fmt.Sprintf(format, args...)}
}

// SenderFault reports whether the request is to blame.
func (k ErrorKind) SenderFault() bool { return k.Status < http.StatusInternalServerError }

// Fault is SenderFault as the protocols spell it.
func (k ErrorKind) Fault() string {
	if k.SenderFault() {
		return "Sender"
	}
	return "Receiver"
}

// Error is a refusal as the client will see it.
type Error struct {
	ErrorKind
	Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

// ServerError is for what a service has no code of its own for.
func ServerError(err error) *Error {
	if WorthRetrying(err) {
		return &Error{ServiceUnavailable, err.Error()}
	}
	return &Error{internalFailure, "The request failed; the server's log has the cause, under the request's id."}
}

// WorthRetrying reports whether the same request may succeed later.
func WorthRetrying(err error) bool {
	return errors.Is(err, errs.ErrUnavailable) || errors.Is(err, errs.ErrOutcomeUnknown) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// Missing is the error for a parameter that was left out.
func Missing(parameter string) error {
	return missingParameter.Errorf("The request must contain the parameter %s.", parameter)
}

// UnknownAction is the error for an action that the service lacks.
func UnknownAction(name string) error {
	return invalidAction.Errorf("The action %s is not valid for this endpoint.", Quoted(name))
}

// NotText is the error for a body or a value that XML cannot carry.
func NotText(what string) error {
	return InvalidMessageContents.Errorf(
		"%s has a character outside the allowed set: #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF.", what)
}

// Quoted makes a caller's text short and printable enough to repeat in a message.
func Quoted(text string) string { return fmt.Sprintf("%.100q", text) }
