package sqs

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"waybill/internal/bridge"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/push"
)

const maxSendAnswerBytes = 64 << 10

type destination struct {
	*queue
	subscription string
	fifo         bool
}

// Open makes the destination of a subscription that is pushed to SQS.
func (i *Identity) Open(namespace string, subscription catalog.Subscription, dial bridge.Dial) (push.Destination, error) {
	q, err := newQueue(subscription.Push.SQS, i.credentials(namespace, subscription.Push.SQS), dial, subscription.Push.Slots(), maxSendAnswerBytes)
	if err != nil {
		return nil, err
	}
	return &destination{queue: q, subscription: subscription.Name, fifo: subscription.Push.SQS.FIFO()}, nil
}

func (d *destination) Send(ctx context.Context, delivery *delivery.Delivery) ledger.Outcome {
	input := sendInputOf(d.subscription, delivery, d.fifo)
	input.QueueUrl = d.url
	_, err := d.SendMessage(ctx, input)
	if err == nil {
		return ledger.Outcome{Action: ledger.Ack}
	}
	if unusable, ok := errors.AsType[identityError](err); ok {
		return push.Refused(ledger.Auth, unusable)
	}
	refusal, refused := errors.AsType[smithy.APIError](err)
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if !refused || !answered {
		return push.Failed(ctx, cause(err))
	}
	outcome := push.Refused(classOf(refusal.ErrorCode(), response.HTTPStatusCode()), cause(err))
	outcome.Status = response.HTTPStatusCode()
	return outcome
}

// classOf goes by the code first, since SQS answers 400 to nearly everything.
func classOf(code string, status int) ledger.Class {
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(code, word) })
	}
	switch {
	case mentions("Throttl", "OverLimit"), status == http.StatusTooManyRequests:
		return ledger.RateLimited
	case mentions("AccessDenied", "Token", "Signature", "InvalidSecurity", "UnrecognizedClient"), status == http.StatusUnauthorized, status == http.StatusForbidden:
		return ledger.Auth
	case mentions("InvalidMessageContents", "InvalidParameterValue"), status == http.StatusRequestEntityTooLarge:
		return ledger.InvalidPayload
	case status >= http.StatusInternalServerError:
		return ledger.Unavailable
	}
	return ledger.Rejected
}
