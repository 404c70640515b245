package notification

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/door/common/awsapi"
)

// DeadLetterQueue gives the queue that a subscription's RedrivePolicy names. One that was read from a
// file may start with a byte order mark. All of those are dropped, so that rights are checked on the queue that is then used.
func DeadLetterQueue(redrivePolicy string) (name string, ok bool) {
	var policy struct {
		Target string `json:"deadLetterTargetArn"`
	}
	if json.Unmarshal([]byte(strings.TrimLeft(redrivePolicy, "\uFEFF")), &policy) != nil {
		return "", false
	}
	return awsapi.ResourceIn(policy.Target, "sqs")
}

// HandOver comes before an SQS client deletes a queue. Each of its SNS subscriptions that has a RedrivePolicy
// moves to the queue which that names, since that is where the messages for a missing queue belong.
func HandOver(ctx context.Context, ns *broker.Namespace, name string) error {
	s, err := ns.Subscriptions.Get(name)
	for _, b := range s.Bindings {
		if err != nil || b.SNS == nil || b.SNS.QueueARN == "" {
			continue
		}
		if heir, has := DeadLetterQueue(b.SNS.RedrivePolicy); has && heir != name {
			err = unlessNotFound(takeOver(ctx, ns, heir, b, s.LatestSNSTerms(b.Topic)))
		}
	}
	return err
}

func takeOver(ctx context.Context, ns *broker.Namespace, heir string, b route.Binding, terms catalog.SNSTerms) (err error) {
	if terms.From, err = ns.Logs.Mark(); err != nil {
		return err
	}
	_, err = ns.Subscriptions.Put(ctx, heir, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			return errs.ErrNotFound
		}
		// A queue that takes the topic already gets each event once, in the form that it asked for.
		takes := slices.ContainsFunc(s.Bindings, func(own route.Binding) bool { return own.Topic == b.Topic })
		if s.Bindings = append(s.Bindings, b); !takes {
			s.SetSNSTerms(b.Topic, terms)
		}
		return nil
	})
	return err
}

func unlessNotFound(err error) error {
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	}
	return err
}
