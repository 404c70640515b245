package sns

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/door/common/awsapi"
)

// endpointTimeout is how long AWS gives an endpoint to answer.
const endpointTimeout = 15 * time.Second

// unsupportedProtocols says what each of AWS's other protocols would do.
var unsupportedProtocols = map[string]string{
	"email": "send email", "email-json": "send email", "sms": "send SMS", "lambda": "invoke Lambda functions",
	"application": "send mobile push notifications", "firehose": "write to Firehose",
}

type subscribeInput struct {
	topicRef
	Protocol, Endpoint string
	Attributes         attributes
	ReturnARN          string `query:"ReturnSubscriptionArn"`
}

type subscriptionRef struct {
	SubscriptionARN string `query:"SubscriptionArn" xml:"SubscriptionArn"`
}

func (c *call) subscribe(in *subscribeInput) (*subscriptionRef, error) {
	defer c.lockSubscriptions()()
	t, err := c.topicAt(in.TopicARN)
	if err != nil {
		return nil, err
	}
	fresh, err := c.draftSubscription(t, in)
	if err != nil {
		return nil, err
	}
	all, err := c.allSubscriptions()
	if err != nil {
		return nil, err
	}
	s := fresh
	if i := slices.IndexFunc(all, fresh.sameSubscriber); i >= 0 {
		s, err = all[i], c.subscribeAgain(all[i], fresh, in.Attributes)
	} else if err = checkFilterCount(all, fresh); err == nil {
		err = c.add(fresh)
	}
	if err == nil && s.pushed() && s.binding.SNS.Pending {
		if err = c.askToConfirm(s); in.ReturnARN != "true" {
			return &subscriptionRef{"pending confirmation"}, err
		}
	}
	return &subscriptionRef{s.arn()}, err
}

// newID is a random UUID.
func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// draftSubscription returns the one that the request describes.
func (c *call) draftSubscription(t *topic, in *subscribeInput) (s *subscription, err error) {
	s = &subscription{binding: route.Binding{Topic: t.Name, Tag: route.SNSTag + newID(), SNS: &route.SNS{TopicARN: c.topicARN(t.Name)}}}
	switch action := unsupportedProtocols[in.Protocol]; {
	case action != "":
		err = invalid("Protocol Reason: Waybill does not %s, so it has no protocol %s. It has sqs, http and https", action, in.Protocol)
	case t.Routing == route.Hash:
		err = invalid("TopicArn Reason: A hash topic gives each event to only one subscriber")
	case in.Protocol == "sqs":
		s.binding.SNS.QueueARN = in.Endpoint
		s.holder, err = c.queueFor(t, in.Endpoint)
	case in.Protocol != "http" && in.Protocol != "https":
		err = invalid("Amazon SNS does not support this protocol string: %s", awsapi.Quoted(in.Protocol))
	case t.fifo():
		err = invalid("Invalid protocol type: %s", in.Protocol)
	case c.ns.Reserves(t.Name):
		err = invalid("TopicArn Reason: This topic takes only the server's own events, so no endpoint can be asked to confirm. Use a push subscription")
	case schemeOf(in.Endpoint) != in.Protocol:
		err = invalid("Endpoint must match the specified protocol")
	default:
		// Whether a URL is subscribed is not for others to find out.
		s.pushTo(in.Endpoint, c.baseURL)
		err = c.check(auth.Admin, s)
		s.applyDeliveryPolicy(t)
	}
	if err != nil {
		return nil, err
	}
	if err := s.setAttributes(t, in.Attributes); err != nil {
		return nil, invalid("Attributes Reason: %v", err)
	}
	return s, c.checkDeadLetterQueue(t, in.Attributes[redrivePolicyName])
}

func (c *call) queueFor(t *topic, arn string) (*catalog.Subscription, error) {
	name, ok := awsapi.ResourceIn(arn, "sqs")
	if !ok || len(arn) > maxTextBytes {
		return nil, invalid("SQS endpoint ARN")
	}
	if err := c.user.Check(auth.AnyRole, auth.Subscription, name); err != nil {
		return nil, err
	}
	queue, err := c.ns.Subscriptions.Settings(name)
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return nil, invalid("Endpoint Reason: The queue %s does not exist. Create it first", awsapi.Quoted(name))
	case err != nil:
		return nil, err
	case awsapi.IsFIFOQueue(&queue) && !t.fifo():
		return nil, invalid("Invalid parameter: Endpoint Reason: FIFO SQS Queues can not be subscribed to standard SNS topics")
	case queue.ShareGroup || queue.Owner != "":
		return nil, invalid("Endpoint Reason: %s is a Kafka share group or an exclusive AMQP queue", awsapi.Quoted(name))
	}
	return &queue, nil
}

// pushTo gives an endpoint its subscription. There is no breaker, which would hold back from the
// dead-letter queue what the delivery policy has given up on.
func (s *subscription) pushTo(endpoint, baseURL string) {
	s.holder, s.binding.SNS.Pending = new(catalog.NewSubscription(holderName(s.binding.Topic, s.id()))), true
	s.holder.Ordered, s.holder.HoldOnDeadLetter = false, false
	s.holder.Push = &catalog.Push{
		URL: endpoint, Timeout: endpointTimeout, BreakerFailures: -1,
		SNS: &catalog.PushSNS{SubscriptionARN: s.arn(), BaseURL: baseURL, Token: newToken(s.id())},
	}
}

func (s *subscription) sameSubscriber(other *subscription) bool {
	if s.binding.Topic != other.binding.Topic || s.pushed() != other.pushed() {
		return false
	}
	if s.pushed() {
		return s.holder.Push.URL == other.holder.Push.URL
	}
	queue, _ := awsapi.ResourceIn(other.binding.SNS.QueueARN, "sqs")
	return queue == s.holder.Name
}

// add stores a subscription, and for an endpoint its holder too.
func (c *call) add(fresh *subscription) error {
	if err := cmp.Or(c.check(auth.Admin, fresh), c.checkReach(fresh.binding.Topic, fresh.binding.SNS.RedrivePolicy)); err != nil {
		return err
	}
	// Making the key takes a while, which is better spent here than in the first receive.
	if _, err := c.Signers.Of(c.ctx, c.ns); err != nil {
		return err
	}
	mark, err := c.ns.Logs.Mark()
	if err != nil {
		return err
	}
	_, err = c.ns.Subscriptions.Put(c.ctx, fresh.holder.Name, func(holder *catalog.Subscription, exists bool) error {
		if fresh.pushed() {
			*holder = *fresh.holder
		} else if !exists {
			return invalid("Endpoint Reason: The queue has been deleted")
		}
		holder.Bindings = append(holder.Bindings, fresh.binding)
		(&subscription{holder, fresh.binding}).settle(mark, c.baseURL)
		return nil
	})
	return err
}

func (c *call) subscribeAgain(existing, fresh *subscription, given attributes) error {
	has, wanted := existing.settings(), fresh.settings()
	for name := range given {
		if !sameValue(has[name], wanted[name]) {
			return invalid("Attributes Reason: Subscription already exists with different attributes")
		}
	}
	switch {
	case existing.pushed():
		return c.editSubscription(existing, func(s *subscription) error { s.holder.Push.SNS.BaseURL = c.baseURL; return nil })
	case existing.holder.Name == fresh.holder.Name:
		return nil
	}
	// The queue was deleted and is back, so its dead-letter queue no longer stands in for it.
	if err := c.add(&subscription{fresh.holder, existing.binding}); err != nil {
		return err
	}
	return c.remove(existing)
}

func (c *call) unsubscribe(in *subscriptionRef) error {
	defer c.lockSubscriptions()()
	s, err := c.subscriptionAt(in.SubscriptionARN)
	if errors.Is(err, errNoSubscription) {
		return nil
	} else if err != nil {
		return err
	}
	return c.remove(s)
}

type listSubscriptionsInput struct {
	topicRef
	NextToken string
}

type listedSubscription struct {
	subscriptionRef
	Owner, Protocol, Endpoint string
	topicRef
}

type listSubscriptionsResult struct {
	Subscriptions members[listedSubscription]
	NextToken     string `xml:",omitempty"`
}

func (c *call) listSubscriptions(in *listSubscriptionsInput) (*listSubscriptionsResult, error) {
	all, err := c.allSubscriptions()
	if err != nil {
		return nil, err
	}
	return c.pageOfSubscriptions(all, in.NextToken)
}

func (c *call) listSubscriptionsByTopic(in *listSubscriptionsInput) (*listSubscriptionsResult, error) {
	t, err := c.topicAt(in.TopicARN)
	if err != nil {
		return nil, err
	}
	all, err := c.subscriptionsTo(t.Name)
	if err != nil {
		return nil, err
	}
	return c.pageOfSubscriptions(all, in.NextToken)
}

func (c *call) pageOfSubscriptions(all []*subscription, token string) (*listSubscriptionsResult, error) {
	all = slices.DeleteFunc(all, func(s *subscription) bool { return !c.may(auth.AnyRole, s) })
	all, next, err := page(all, token, (*subscription).key)
	return &listSubscriptionsResult{NextToken: next, Subscriptions: members[listedSubscription]{lists.Map(all, func(s *subscription) listedSubscription {
		arn := s.arn()
		if s.binding.SNS.Pending {
			arn = "PendingConfirmation"
		}
		return listedSubscription{subscriptionRef{arn}, awsapi.AccountID, s.protocol(), c.endpointOf(s), topicRef{s.binding.SNS.TopicARN}}
	})}}, err
}
