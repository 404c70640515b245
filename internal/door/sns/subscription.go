package sns

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
)

// subscription is SNS's: one binding of the Waybill subscription that holds it.
type subscription struct {
	holder  *catalog.Subscription
	binding route.Binding
}

func (s *subscription) id() string { return strings.TrimPrefix(s.binding.Tag, route.SNSTag) }

func (s *subscription) arn() string { return s.binding.SNS.TopicARN + ":" + s.id() }

// pushed is true for an endpoint's. If an operator takes its push away, what is left is a queue's.
func (s *subscription) pushed() bool {
	return s.binding.SNS.QueueARN == "" && s.holder.Push != nil && s.holder.Push.SNS != nil
}

func (s *subscription) protocol() string {
	if s.pushed() {
		return schemeOf(s.holder.Push.URL)
	}
	return "sqs"
}

func schemeOf(address string) string {
	scheme, _, _ := strings.Cut(address, ":")
	return strings.ToLower(scheme)
}

// endpointOf hides a URL's credentials and, from all but admins, its path and query, which may be secrets too.
func (c *call) endpointOf(s *subscription) string {
	if !s.pushed() {
		if s.binding.SNS.QueueARN == "" {
			return awsapi.ARN("sqs", c.region, s.holder.Name)
		}
		return s.binding.SNS.QueueARN
	}
	u, err := url.Parse(s.holder.Push.URL)
	switch {
	case err != nil:
		return ""
	case !c.may(auth.Admin, s):
		return u.Scheme + "://" + u.Host + "/****"
	case u.User == nil:
		return s.holder.Push.URL
	}
	user := "****"
	if password, _ := u.User.Password(); password != "" {
		user = url.User(u.User.Username()).String() + ":****"
	}
	u.User = nil
	return strings.Replace(u.String(), "://", "://"+user+"@", 1)
}

// holderName is that of an endpoint's push subscription, which can so be found without a search.
func holderName(topic, id string) string {
	return "sns." + strings.ToValidUTF8(topic[:min(len(topic), 200)], "") + "." + id
}

func subscriptionsIn(holder *catalog.Subscription) (all []*subscription) {
	for _, b := range holder.Bindings {
		if b.SNS != nil {
			all = append(all, &subscription{holder, b})
		}
	}
	return all
}

// allSubscriptions is in order of key.
func (c *call) allSubscriptions() (all []*subscription, _ error) {
	holders, err := c.ns.Subscriptions.List()
	for i := range holders {
		all = append(all, subscriptionsIn(&holders[i])...)
	}
	slices.SortFunc(all, func(a, b *subscription) int { return strings.Compare(a.key(), b.key()) })
	return all, err
}

func (s *subscription) key() string { return s.binding.Topic + " " + s.binding.Tag }

func (c *call) subscriptionsTo(topic string) ([]*subscription, error) {
	all, err := c.allSubscriptions()
	return slices.DeleteFunc(all, func(s *subscription) bool { return s.binding.Topic != topic }), err
}

func splitARN(arn string) (topic, id string, _ error) {
	resource, _ := awsapi.ResourceIn(arn, "sns")
	colon := strings.LastIndexByte(resource, ':')
	if colon <= 0 {
		return "", "", invalid("SubscriptionArn Reason: It must be a topic's ARN, a colon and the subscription's id")
	}
	return resource[:colon], resource[colon+1:], nil
}

func pick(among []*subscription, topic, id string) (*subscription, error) {
	for _, s := range among {
		if s.binding.Topic == topic && s.id() == id {
			return s, nil
		}
	}
	return nil, errNoSubscription
}

// endpointSubscription finds only those of endpoints, at a cost that a stranger may be allowed to cause.
func (c *call) endpointSubscription(topic, id string) (*subscription, error) {
	holder, err := c.ns.Subscriptions.Get(holderName(topic, id))
	if err != nil && !errors.Is(err, errs.ErrNotFound) {
		return nil, err
	}
	return pick(slices.DeleteFunc(subscriptionsIn(&holder), func(s *subscription) bool { return !s.pushed() }), topic, id)
}

func (c *call) subscriptionAt(arn string) (*subscription, error) {
	topic, id, err := splitARN(arn)
	if err != nil {
		return nil, err
	}
	s, err := c.endpointSubscription(topic, id)
	if errors.Is(err, errNoSubscription) {
		var all []*subscription
		if all, err = c.allSubscriptions(); err == nil {
			s, err = pick(all, topic, id)
		}
	}
	if err != nil {
		return nil, err
	}
	return s, c.check(c.roles, s)
}

// may goes by the subscription that holds s. An endpoint's holder has a name that the server made up,
// so whoever manages the topic manages that too.
func (c *call) may(anyOf auth.Role, s *subscription) bool {
	return c.user.May(anyOf, auth.Subscription, s.holder.Name) || s.pushed() && c.user.May(auth.Admin, auth.Topic, s.binding.Topic)
}

func (c *call) check(anyOf auth.Role, s *subscription) error {
	if !c.may(anyOf, s) {
		return c.user.Refusal(anyOf, "the subscription")
	}
	return nil
}

// checkReach checks that the user may take the topic's events, and send those that fail where the policy says.
func (c *call) checkReach(topic, redrivePolicy string) error {
	if queue, has := notification.DeadLetterQueue(redrivePolicy); has {
		if err := c.user.Check(auth.Publish, auth.Subscription, queue); err != nil {
			return err
		}
	}
	return scope.Bind(c.user, topic)
}

// is holds for several bindings if an operator has repeated the tag with other patterns.
func (s *subscription) is(b route.Binding) bool {
	return b.SNS != nil && b.Topic == s.binding.Topic && b.Tag == s.binding.Tag
}

// editSubscription stores a change, which may write to all that the subscription points to. It must not call the namespace.
func (c *call) editSubscription(was *subscription, change func(*subscription) error) error {
	mark, err := c.ns.Logs.Mark()
	if err != nil {
		return err
	}
	_, err = c.ns.Subscriptions.Put(c.ctx, was.holder.Name, func(holder *catalog.Subscription, _ bool) error {
		i := slices.IndexFunc(holder.Bindings, was.is)
		if i < 0 {
			return errNoSubscription
		}
		s := &subscription{holder, holder.Bindings[i]}
		if s.pushed() != was.pushed() {
			return errs.Unavailable("the subscription was changed during the call")
		}
		if s.binding.SNS = new(*s.binding.SNS); s.pushed() {
			holder.Push.SNS = new(*holder.Push.SNS)
		}
		if err := change(s); err != nil {
			return err
		}
		for i, b := range holder.Bindings {
			if was.is(b) {
				holder.Bindings[i].SNS = s.binding.SNS
			}
		}
		s.settle(mark, holder.LatestSNSTerms(s.binding.Topic).BaseURL)
		return nil
	})
	return err
}

// settle passes what the binding says on to those who make its messages, from the event at mark on.
func (s *subscription) settle(mark uint64, baseURL string) {
	sns := s.binding.SNS
	if s.pushed() {
		push := s.holder.Push.SNS
		push.Raw, push.Pending, baseURL = sns.Raw, sns.Pending, push.BaseURL
	}
	s.holder.SetSNSTerms(s.binding.Topic,
		catalog.SNSTerms{From: mark, SubscriptionARN: s.arn(), Protocol: s.protocol(), Raw: sns.Raw, BaseURL: baseURL})
}

// remove deletes an endpoint's subscription with what it has yet to send. A queue keeps its messages.
func (c *call) remove(s *subscription) error {
	name := s.holder.Name
	if s.pushed() {
		_, err := c.operator.DeleteSubscription(c.ctx, name, delivery.DeleteGuard{}, nil)
		return err
	}
	_, err := c.ns.Subscriptions.Put(context.WithoutCancel(c.ctx), name, func(holder *catalog.Subscription, exists bool) error {
		if !exists {
			return errNoSubscription
		}
		holder.Bindings = slices.DeleteFunc(holder.Bindings, s.is)
		return nil
	})
	if err == nil {
		c.operator.Record(c.ctx, audit.Action{Verb: audit.Update, Subscription: name, Detail: "Unsubscribe: topic " + s.binding.Topic})
	}
	return err
}
