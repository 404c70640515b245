package rabbit

import (
	"errors"
	"fmt"

	"waybill/internal/access/auth"
	"waybill/internal/broker/errs"
)

// Code is one of AMQP's reply codes.
type Code uint16

// The codes with which a request is refused.
const (
	AccessRefused      Code = 403
	NotFound           Code = 404
	ResourceLocked     Code = 405
	PreconditionFailed Code = 406
	NotImplemented     Code = 540
)

// Refusal is an error that the request itself is to blame for. Clients match on its code and on
// some of its words, so both follow RabbitMQ.
type Refusal struct {
	Code Code
	Text string
}

func (r Refusal) Error() string { return r.Text }

// Because words a Refusal.
func (code Code) Because(format string, args ...any) error {
	return Refusal{code, fmt.Sprintf(format, args...)}
}

// RefusalOf gives the broker's errors their codes too. It reports false for a failure of the server.
func RefusalOf(err error) (Refusal, bool) {
	if refusal, worded := errors.AsType[Refusal](err); worded {
		return refusal, true
	}
	var code Code
	switch {
	case errors.Is(err, auth.ErrUnauthenticated), errors.Is(err, auth.ErrForbidden), errors.Is(err, errs.ErrReserved):
		code = AccessRefused
	case errors.Is(err, errs.ErrExclusive):
		code = ResourceLocked
	case errors.Is(err, errs.ErrNotFound):
		code = NotFound
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrConflict), errors.Is(err, errs.ErrTooLarge):
		code = PreconditionFailed
	default:
		return Refusal{}, false
	}
	return Refusal{code, err.Error()}, true
}

// UnlessNotFound is for an action that has nothing left to do if its object has gone.
func UnlessNotFound(err error) error {
	if err == nil {
		return nil
	}
	if refusal, _ := RefusalOf(err); refusal.Code == NotFound {
		return nil
	}
	return err
}
