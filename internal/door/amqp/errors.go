package amqp

import (
	"context"
	"errors"
	"fmt"

	"waybill/internal/broker/errs"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// replyCode is the code of a close or a return.
type replyCode uint16

const (
	noRoute            replyCode = 312
	connectionForced   replyCode = 320
	accessRefused      replyCode = 403
	notFound           replyCode = 404
	resourceLocked     replyCode = 405
	preconditionFailed replyCode = 406
	frameError         replyCode = 501
	commandInvalid     replyCode = 503
	channelError       replyCode = 504
	unexpectedFrame    replyCode = 505
	notAllowed         replyCode = 530
	notImplemented     replyCode = 540
	internalError      replyCode = 541
)

var replyNames = map[replyCode]string{
	noRoute: "NO_ROUTE", connectionForced: "CONNECTION_FORCED", accessRefused: "ACCESS_REFUSED",
	notFound: "NOT_FOUND", resourceLocked: "RESOURCE_LOCKED", preconditionFailed: "PRECONDITION_FAILED",
	frameError: "FRAME_ERROR", commandInvalid: "COMMAND_INVALID", channelError: "CHANNEL_ERROR",
	unexpectedFrame: "UNEXPECTED_FRAME", notAllowed: "NOT_ALLOWED",
	notImplemented: "NOT_IMPLEMENTED", internalError: "INTERNAL_ERROR",
}

// exception closes a channel or a connection. Clients match on its code, on its method and on
// some of its words, so all three follow RabbitMQ.
type exception struct {
	code   replyCode
	text   string
	method wire.Method
}

var (
	errShutdown     = connectionForced.because("broker forced connection closure with reason 'shutdown'")
	errReloaded     = connectionForced.because("the namespace was reloaded from its store")
	errClientClosed = errors.New("the client closed the connection")
)

func (code replyCode) because(format string, args ...any) error {
	return exception{code: code, text: fmt.Sprintf(format, args...)}
}

func (e exception) Error() string { return replyNames[e.code] + " - " + e.text }

func (e exception) closesChannelOnly() bool {
	return e.code >= accessRefused && e.code <= preconditionFailed
}

func (e exception) write(w *wire.Writer, channel uint16, closeMethod wire.Method) {
	w.Method(channel, closeMethod).Short(uint16(e.code)).ShortString(e.Error()).Long(uint32(e.method)).End()
}

// lostPeer is a failure of the socket, after which there is nobody to send a close to.
type lostPeer struct{ error }

func (e lostPeer) Unwrap() error { return e.error }

func isLostPeer(err error) bool { return errors.As(err, new(lostPeer)) }

// asException gives any error its reply code, and blames it on method unless it has its own.
func asException(err error, method wire.Method) exception {
	e := exception{code: internalError, text: err.Error()}
	switch refusal, refused := rabbit.RefusalOf(err); {
	case errors.As(err, &e):
	case errors.Is(err, wire.ErrMalformed):
		e.code = frameError
	case refused:
		e.code, e.text = replyCode(refusal.Code), refusal.Text
	case errors.Is(err, errs.ErrUnavailable), errors.Is(err, errs.ErrOutcomeUnknown), errors.Is(err, context.DeadlineExceeded):
		// Clients take this code as a reason to reconnect.
		e.code = connectionForced
	}
	if e.method == 0 {
		e.method = method
	}
	return e
}
