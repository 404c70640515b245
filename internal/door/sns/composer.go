package sns

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
	"waybill/internal/push"
)

var errUnconfirmed = errors.New("nothing was sent, because the endpoint has not confirmed its SNS subscription")

// Composer makes the requests to a subscription's endpoint. It is nil unless that is an SNS subscriber.
func (s *Server) Composer(ns *broker.Namespace, holder catalog.Subscription) push.Composer {
	sns := holder.Push.SNS
	if sns == nil {
		return nil
	}
	to := notification.Recipient{SubscriptionARN: sns.SubscriptionARN, Protocol: schemeOf(holder.Push.URL), Subscription: holder.Name, BaseURL: sns.BaseURL}
	link := notification.LinkURL(sns.BaseURL, ns.Name())
	return func(ctx context.Context, d *delivery.Delivery) (payload push.Payload, err error) {
		confirmation := awsapi.PropertiesOf(d.Event).Confirmation
		switch {
		case confirmation && !sns.Pending:
			return payload, push.ErrNothingToSend
		case !confirmation && sns.Pending:
			// The binding matches nothing yet, but an event can be sent straight to any subscription.
			return payload, errUnconfirmed
		}
		n := notification.New(d.Event, to)
		payload = push.Payload{ContentType: cmp.Or(sns.ContentType, defaultContentType), Header: http.Header{
			"User-Agent": {"Amazon Simple Notification Service Agent"}, "X-Amz-Sns-Message-Id": {n.MessageID}, "X-Amz-Sns-Topic-Arn": {n.TopicARN},
		}}
		if confirmation {
			n.Type, n.Token, n.UnsubscribeURL = "SubscriptionConfirmation", sns.Token, ""
			n.SubscribeURL = link + "?Action=ConfirmSubscription&TopicArn=" + notification.QueryValue(n.TopicARN) + "&Token=" + sns.Token
		} else {
			payload.Header.Set("X-Amz-Sns-Subscription-Arn", sns.SubscriptionARN)
			if !sns.SignedUnsubscribe {
				n.UnsubscribeURL = link + "?Action=Unsubscribe&SubscriptionArn=" + notification.QueryValue(sns.SubscriptionARN) + "&Token=" + sns.Token
			}
		}
		payload.Header.Set("X-Amz-Sns-Message-Type", n.Type)
		if sns.Raw && !confirmation {
			payload.Header.Set("X-Amz-Sns-Rawdelivery", "true")
			payload.Body = notification.Body(d.Event, to.Protocol)
			return payload, nil
		}
		payload.Body, err = s.Signers.Seal(ctx, ns, n, sns.BaseURL)
		return payload, err
	}
}
