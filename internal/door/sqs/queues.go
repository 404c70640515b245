package sqs

import (
	"cmp"
	"encoding/base64"
	"strings"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/door/common/notification"
	"waybill/internal/protocol/sqs"
)

const maxListedQueues = 1000

type createQueueInput struct {
	QueueName  string
	Attributes named[string] `query:"Attribute"`
	Tags       tags          `json:"tags" query:"Tag"`
}

type queueURLResult struct {
	QueueURL string `json:"QueueUrl" xml:"QueueUrl"`
}

func (c *call) createQueue(in *createQueueInput) (*queueURLResult, error) {
	if err := c.user.Check(auth.AnyRole, auth.Subscription, in.QueueName); err != nil {
		return nil, err
	}
	fresh, err := c.draftQueue(in)
	if err != nil {
		return nil, err
	}
	_, deletedRecently := c.deleted.get(c.ns.Now(), c.qualified(in.QueueName))
	_, err = c.ns.Subscriptions.PutSettings(c.ctx, in.QueueName, func(s *catalog.Subscription, exists bool) error {
		if exists {
			return checkSameAttributes(&queue{*s, c.region}, fresh, in.Attributes)
		}
		if deletedRecently {
			return queueDeletedRecently.errorf("You must wait 60 seconds after deleting a queue before you can create another with the same name.")
		}
		*s = fresh.Subscription
		s.Notes = admin.MadeBy(client.SQS, s.Notes)
		return cmp.Or(c.user.Check(auth.Admin, auth.Subscription, in.QueueName), scope.Forward(c.user, s.Forward))
	})
	if err != nil {
		return nil, err
	}
	c.warnOfIdleAttributes(in.QueueName, in.Attributes)
	return &queueURLResult{c.queueURL(in.QueueName)}, nil
}

// draftQueue returns the queue that the request describes.
func (c *call) draftQueue(in *createQueueInput) (*queue, error) {
	stem, fifoName := strings.CutSuffix(in.QueueName, fifoSuffix)
	fifoAsked := strings.EqualFold(in.Attributes["FifoQueue"], "true")
	switch {
	case in.QueueName == "":
		return nil, missing("QueueName")
	case !sqs.IsName(stem) || len(in.QueueName) > sqs.MaxNameBytes:
		return nil, invalidParameterValue.errorf("A queue's name can only include alphanumeric characters, hyphens, or underscores. 1 to %d in length.", sqs.MaxNameBytes)
	case fifoName != fifoAsked:
		return nil, invalidParameterValue.errorf("A FIFO queue needs both a name that ends in .fifo and the attribute FifoQueue set to true.")
	}
	q := &queue{newSubscription(in.QueueName), c.region}
	q.ownNotes()
	q.makeFair()
	return q, cmp.Or(q.setAttributes(in.Attributes), q.addTags(in.Tags), c.checkDeadLetterTarget(q, in.Attributes))
}

func checkSameAttributes(existing, wanted *queue, given named[string]) error {
	for name := range given {
		if get := queueAttributes[name].get; get(existing) != get(wanted) {
			return queueNameExists.errorf("A queue already exists with the same name and a different value for attribute %s.", name)
		}
	}
	return nil
}

func (c *call) getQueueURL(in *struct{ QueueName string }) (*queueURLResult, error) {
	if in.QueueName == "" {
		return nil, missing("QueueName")
	}
	_, err := c.queueNamed(auth.AnyRole, in.QueueName)
	return &queueURLResult{c.queueURL(in.QueueName)}, err
}

func (c *call) deleteQueue(*queueRef) error {
	q := c.queue
	if err := notification.HandOver(c.ctx, c.operator.Namespace, q.Name); err != nil {
		return err
	}
	if _, err := c.operator.DeleteSubscription(c.ctx, q.Name, delivery.DeleteGuard{}, nil); err != nil {
		return err
	}
	c.deleted.put(c.ns.Now(), c.qualified(q.Name), struct{}{})
	c.moverOf(c.ns).notify() // It drops the queue's move tasks.
	return nil
}

func (c *call) purgeQueue(*queueRef) error {
	q := c.queue
	if _, ok := c.purged.get(c.ns.Now(), c.qualified(q.Name)); ok {
		return purgeInProgress.errorf("Only one PurgeQueue operation on %s is allowed every 60 seconds.", quoted(q.Name))
	}
	// Dead letters that the subscription holds are not messages in the queue, so they stay.
	if _, err := c.operator.Discard(c.ctx, q.Name, delivery.Filter{States: []ledger.State{ledger.Pending}}, admin.Terms{}); err != nil {
		return err
	}
	c.purged.put(c.ns.Now(), c.qualified(q.Name), struct{}{})
	return nil
}

// paging is the parameters of both lists of queues.
type paging struct {
	MaxResults *int
	NextToken  string
}

type listQueuesInput struct {
	paging
	QueueNamePrefix string
}

type listQueuesResult struct {
	QueueURLs []string `json:"QueueUrls,omitempty" xml:"QueueUrl"`
	NextToken string   `json:",omitempty" xml:",omitempty"`
}

func (c *call) listQueues(in *listQueuesInput) (listQueuesResult, error) {
	return c.pageOfQueues(in.paging, func(s *catalog.Subscription) bool { return strings.HasPrefix(s.Name, in.QueueNamePrefix) })
}

func (c *call) pageOfQueues(page paging, wanted func(*catalog.Subscription) bool) (result listQueuesResult, err error) {
	limit, err := intParameter("MaxResults", page.MaxResults, maxListedQueues, 1, maxListedQueues)
	if err != nil {
		return result, err
	}
	from, err := base64.RawURLEncoding.DecodeString(page.NextToken)
	if err != nil {
		return result, invalidParameterValue.errorf("Invalid NextToken value.")
	}
	all, err := c.ns.Subscriptions.List()
	for i := range all {
		s := &all[i]
		if s.Name < string(from) || !wanted(s) || !c.user.Knows(auth.Subscription, s.Name) {
			continue
		}
		if len(result.QueueURLs) == limit {
			if page.MaxResults != nil {
				result.NextToken = base64.RawURLEncoding.EncodeToString([]byte(s.Name))
			}
			break
		}
		result.QueueURLs = append(result.QueueURLs, c.queueURL(s.Name))
	}
	return result, err
}
