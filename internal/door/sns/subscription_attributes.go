package sns

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/snspolicy"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/door/common/notification"
)

const (
	filterPolicyName  = "FilterPolicy"
	filterScopeName   = "FilterPolicyScope"
	rawName           = "RawMessageDelivery"
	redrivePolicyName = "RedrivePolicy"

	scopeAttributes, scopeBody = "MessageAttributes", "MessageBody"

	// AWS's limits on the number of filter policies.
	maxTopicFilters     = 200
	maxNamespaceFilters = 10_000
)

// settings are the attributes that can be set. Those that the subscription lacks are empty.
func (s *subscription) settings() attributes {
	sns, scope := s.binding.SNS, scopeAttributes
	if sns.FilterBody {
		scope = scopeBody
	}
	return attributes{
		filterPolicyName: sns.FilterPolicy, filterScopeName: scope, rawName: strconv.FormatBool(sns.Raw),
		redrivePolicyName: sns.RedrivePolicy, deliveryPolicyName: sns.DeliveryPolicy,
	}
}

// sameValue compares policies by what they say, and not by their spacing.
func sameValue(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

// setAttributes gives the reason if one is invalid.
func (s *subscription) setAttributes(t *topic, given attributes) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if err := s.setAttribute(t, name, strings.TrimPrefix(given[name], "\uFEFF")); err != nil {
			return fmt.Errorf("%.100s: %w", name, err)
		}
	}
	// The policy is checked last, because its scope decides what it may hold.
	if sns := s.binding.SNS; sns.FilterPolicy != "" {
		policy, err := snspolicy.Compile(sns.FilterPolicy, sns.FilterBody)
		if err != nil {
			return fmt.Errorf("%s: %w", filterPolicyName, err)
		}
		if policy.Empty() {
			sns.FilterPolicy = ""
		}
	}
	return nil
}

func (s *subscription) setAttribute(t *topic, name, value string) (err error) {
	sns := s.binding.SNS
	switch name {
	case filterPolicyName:
		sns.FilterPolicy = value
	case filterScopeName:
		value, err = awsapi.OneOf(scopeAttributes, scopeBody)(cmp.Or(value, scopeAttributes))
		sns.FilterBody = value == scopeBody
	case rawName:
		value, err = awsapi.OneOf("true", "false")(value)
		sns.Raw = value == "true"
	case redrivePolicyName:
		if value == "{}" {
			value = ""
		}
		if _, ok := notification.DeadLetterQueue(value); value != "" && (!ok || len(value) > maxTextBytes) {
			return errors.New("deadLetterTargetArn must be the ARN of a queue")
		}
		sns.RedrivePolicy = value
		s.applyRedrivePolicy()
	case deliveryPolicyName:
		if value != "" {
			value, err = normalDeliveryPolicy(value)
		}
		if sns.DeliveryPolicy = value; err == nil && s.pushed() {
			s.applyDeliveryPolicy(t)
		}
	case "ReplayPolicy":
		return errors.New("it is not supported: give the topic a retention, and use waybill replay")
	default:
		return errors.New("there is no such attribute")
	}
	return err
}

// applyRedrivePolicy waits for the confirmation, since the request for one is no message for a dead-letter queue.
// A queue's policy has nothing to do until the queue is deleted.
func (s *subscription) applyRedrivePolicy() {
	if !s.pushed() || s.binding.SNS.Pending {
		return
	}
	s.holder.Forward = nil
	if queue, has := notification.DeadLetterQueue(s.binding.SNS.RedrivePolicy); has {
		s.holder.Forward = &catalog.Forward{Subscription: queue}
	}
}

func (c *call) checkDeadLetterQueue(t *topic, redrivePolicy string) error {
	name, has := notification.DeadLetterQueue(redrivePolicy)
	if !has {
		return nil
	}
	if err := c.user.Check(auth.AnyRole, auth.Subscription, name); err != nil {
		return err
	}
	queue, err := c.ns.Subscriptions.Settings(name)
	switch {
	case errors.Is(err, errs.ErrNotFound):
		return invalid("RedrivePolicy: The queue %s does not exist", awsapi.Quoted(name))
	case err == nil && awsapi.IsFIFOQueue(&queue) && !t.fifo():
		return invalid("RedrivePolicy: A standard topic's dead-letter queue must be a standard queue")
	}
	return err
}

// checkFilterCount says whether s may have its filter policy beside the others'.
func checkFilterCount(all []*subscription, s *subscription) error {
	inTopic, inNamespace := 0, 0
	for _, other := range all {
		if other.binding.SNS.FilterPolicy != "" && !s.is(other.binding) {
			if inNamespace++; other.binding.Topic == s.binding.Topic {
				inTopic++
			}
		}
	}
	if s.binding.SNS.FilterPolicy != "" && (inTopic >= maxTopicFilters || inNamespace >= maxNamespaceFilters) {
		return filterLimitExceeded.Errorf("A topic has at most %d filter policies, and a namespace %d.", maxTopicFilters, maxNamespaceFilters)
	}
	return nil
}

func (c *call) getSubscriptionAttributes(in *subscriptionRef) (*attributesResult, error) {
	s, err := c.subscriptionAt(in.SubscriptionARN)
	if err != nil {
		return nil, err
	}
	all, sns := s.settings(), s.binding.SNS
	if sns.FilterPolicy == "" {
		delete(all, filterScopeName)
	}
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	maps.Copy(all, attributes{
		"SubscriptionArn": s.arn(), "TopicArn": sns.TopicARN, "Owner": awsapi.AccountID, "Protocol": s.protocol(), "Endpoint": c.endpointOf(s),
		"PendingConfirmation":          strconv.FormatBool(sns.Pending),
		"ConfirmationWasAuthenticated": strconv.FormatBool(!s.pushed() || s.holder.Push.SNS.SignedConfirmation),
	})
	if s.pushed() {
		t, err := c.ns.Topics.Settings(s.binding.Topic)
		if err != nil {
			return nil, err
		}
		effective, _ := json.Marshal(s.effectiveDeliveryPolicy(&topic{t}))
		all["EffectiveDeliveryPolicy"] = string(effective)
	}
	return &attributesResult{all}, nil
}

type setSubscriptionAttributesInput struct {
	subscriptionRef
	AttributeName, AttributeValue string
}

func (c *call) setSubscriptionAttributes(in *setSubscriptionAttributesInput) error {
	defer c.lockSubscriptions()()
	was, err := c.subscriptionAt(in.SubscriptionARN)
	if err != nil {
		return err
	}
	t, err := c.topicFor(scope.Read, was.binding.SNS.TopicARN)
	if err != nil {
		return err
	}
	given := attributes{in.AttributeName: in.AttributeValue}
	var others []*subscription
	if in.AttributeName == filterPolicyName {
		others, err = c.allSubscriptions()
	}
	if err = cmp.Or(err, c.checkReach(t.Name, given[redrivePolicyName]), c.checkDeadLetterQueue(t, given[redrivePolicyName])); err != nil {
		return err
	}
	changed := false
	err = c.editSubscription(was, func(s *subscription) error {
		if err := s.setAttributes(t, given); err != nil {
			return invalid("%v", err)
		}
		changed = *s.binding.SNS != *was.binding.SNS
		return checkFilterCount(others, s)
	})
	if err == nil && changed {
		c.operator.Record(c.ctx, audit.Action{
			Verb: audit.Update, Subscription: was.holder.Name, Detail: "SetSubscriptionAttributes: " + in.AttributeName + " for topic " + t.Name,
		})
	}
	return err
}
