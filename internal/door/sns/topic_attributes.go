package sns

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

const (
	defaultMessageBytes = 256 << 10
	maxMessageBytes     = 1 << 20
	maxPolicyBytes      = 30 << 10
	maxTextBytes        = 2048
	maxArchiveDays      = 365
	day                 = 24 * time.Hour

	contentBasedDeduplication = "ContentBasedDeduplication"
	throughputScope           = "FifoThroughputScope"
	maximumMessageSize        = "MaximumMessageSize"
	deliveryPolicyName        = "DeliveryPolicy"
)

// topicAttribute is one setting of a topic.
type topicAttribute struct {
	// get gives the value in its usual spelling, or nothing if the topic has none.
	get func(*topic) string
	// set's error is the reason a value is invalid.
	set      func(*topic, string) error
	fifoOnly bool
}

var topicAttributes = withFeedbackAttributes(map[string]topicAttribute{
	"FifoTopic":               {get: (*topic).fifoFlag, set: (*topic).keepFifoFlag},
	"ArchivePolicy":           {get: (*topic).archivePolicy, set: (*topic).setArchivePolicy},
	"SignatureVersion":        noted("SignatureVersion", awsapi.OneOf("1", "2")),
	deliveryPolicyName:        noted(deliveryPolicyName, normalTopicDeliveryPolicy),
	maximumMessageSize:        noted(maximumMessageSize, awsapi.NumberBetween(1024, maxMessageBytes)),
	contentBasedDeduplication: fifoChoice(contentBasedDeduplication, "false", "true"),
	throughputScope:           fifoChoice(throughputScope, "Topic", "MessageGroup"),

	// These are kept and returned, so that programs and templates written for AWS run, and do nothing.
	"DisplayName":    noted("DisplayName", awsapi.TextUpTo(maxTextBytes)),
	"Policy":         noted("Policy", normalJSON),
	"KmsMasterKeyId": noted("KmsMasterKeyId", awsapi.TextUpTo(maxTextBytes)),
	"TracingConfig":  noted("TracingConfig", awsapi.OneOf("PassThrough", "Active")),
})

// withFeedbackAttributes adds the settings of AWS's delivery logs, which do nothing either.
func withFeedbackAttributes(all map[string]topicAttribute) map[string]topicAttribute {
	for _, protocol := range []string{"Application", "Firehose", "HTTP", "Lambda", "SQS"} {
		for _, setting := range []string{"SuccessFeedbackRoleArn", "SuccessFeedbackSampleRate", "FailureFeedbackRoleArn"} {
			all[protocol+setting] = noted(protocol+setting, awsapi.TextUpTo(maxTextBytes))
		}
	}
	return all
}

// noted is an attribute kept in Notes. An empty value removes it.
func noted(name string, normal awsapi.Normalizer) topicAttribute {
	return topicAttribute{
		get: func(t *topic) string { return t.note(name) },
		set: func(t *topic, value string) (err error) {
			if value != "" {
				value, err = normal(value)
			}
			t.setNote(name, value)
			return err
		},
	}
}

// fifoChoice is an attribute of FIFO topics whose default is the first choice.
func fifoChoice(name string, choices ...string) topicAttribute {
	return topicAttribute{fifoOnly: true, set: noted(name, awsapi.OneOf(choices...)).set, get: func(t *topic) string {
		if !t.fifo() {
			return ""
		}
		return cmp.Or(t.note(name), choices[0])
	}}
}

// normalJSON drops the byte order mark that a policy read from a file may have.
func normalJSON(value string) (string, error) {
	value = strings.TrimPrefix(value, "\uFEFF")
	if len(value) > maxPolicyBytes || !sqs.IsText(value) || json.Unmarshal([]byte(value), &struct{}{}) != nil {
		return "", fmt.Errorf("it must be a JSON object of at most %d bytes", maxPolicyBytes)
	}
	return value, nil
}

func (t *topic) fifoFlag() string {
	if t.fifo() {
		return "true"
	}
	return ""
}

func (t *topic) keepFifoFlag(value string) error {
	if !strings.EqualFold(value, strconv.FormatBool(t.fifo())) {
		return errors.New("a topic's type cannot be changed")
	}
	return nil
}

// archivePolicy shows only a retention that was set here. A tool would otherwise take an operator's for drift, and remove it.
func (t *topic) archivePolicy() string {
	if t.note("ArchivePolicy") == "" || t.Retention.Age <= 0 {
		return ""
	}
	return t.note("ArchivePolicy")
}

func (t *topic) setArchivePolicy(value string) error {
	value, err := normalJSON(cmp.Or(value, "{}"))
	var policy struct{ MessageRetentionPeriod json.Number }
	if err != nil || json.Unmarshal([]byte(value), &policy) != nil {
		return errors.New("it must be a JSON object with a MessageRetentionPeriod")
	}
	if policy.MessageRetentionPeriod == "" {
		if t.archivePolicy() != "" {
			t.Retention = catalog.Retention{DedupWindow: t.Retention.DedupWindow}
		}
		t.setNote("ArchivePolicy", "")
		return nil
	}
	days, err := policy.MessageRetentionPeriod.Int64()
	if err != nil || days < 1 || days > maxArchiveDays {
		return fmt.Errorf("MessageRetentionPeriod must be from 1 to %d days", maxArchiveDays)
	}
	t.Retention.Age = time.Duration(days) * day
	t.setNote("ArchivePolicy", value)
	return nil
}

func (t *topic) messageLimit() int {
	limit, _ := strconv.Atoi(t.note(maximumMessageSize))
	return cmp.Or(limit, defaultMessageBytes)
}

func (t *topic) setAttributes(given attributes) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		attribute, known := topicAttributes[name]
		switch {
		case !known:
			return invalid("AttributeName Reason: Unknown attribute %s", awsapi.Quoted(name))
		case attribute.fifoOnly && !t.fifo() && strings.EqualFold(given[name], "false"):
			continue // Templates spell out the default for every topic.
		case attribute.fifoOnly && !t.fifo():
			return invalid("Attributes Reason: %s is only for FIFO topics", name)
		}
		if err := attribute.set(t, given[name]); err != nil {
			return invalid("Attributes Reason: %s: %v", name, err)
		}
	}
	return nil
}

// warnOfIdleAttributes tells the operator that a client asked for protection that it will not get.
func (c *call) warnOfIdleAttributes(topic string, given attributes) {
	if given["Policy"] != "" || given["KmsMasterKeyId"] != "" {
		c.Logger.Warn("an SNS topic's access policy and encryption settings are kept but have no effect", "namespace", c.ns.Name(), "topic", topic)
	}
}

// noPolicy is shown for a topic that was given none, since tools parse the attribute without looking.
const noPolicy = `{"Version":"2008-10-17","Id":"__default_policy_ID","Statement":[]}`

func (c *call) getTopicAttributes(in *topicRef) (*attributesResult, error) {
	t, err := c.topicAt(in.TopicARN)
	if err != nil {
		return nil, err
	}
	subscriptions, err := c.subscriptionsTo(t.Name)
	pending := 0
	for _, s := range subscriptions {
		if s.binding.SNS.Pending {
			pending++
		}
	}
	all := attributes{
		"TopicArn": in.TopicARN, "Owner": awsapi.AccountID, "DisplayName": "", "Policy": noPolicy,
		"SubscriptionsConfirmed": strconv.Itoa(len(subscriptions) - pending), "SubscriptionsPending": strconv.Itoa(pending), "SubscriptionsDeleted": "0",
		"EffectiveDeliveryPolicy": t.effectiveDeliveryPolicy(),
	}
	for name, attribute := range topicAttributes {
		if value := attribute.get(t); value != "" {
			all[name] = value
		}
	}
	return &attributesResult{all}, err
}

type setTopicAttributesInput struct {
	topicRef
	AttributeName, AttributeValue string
}

func (c *call) setTopicAttributes(in *setTopicAttributesInput) error {
	defer c.lockSubscriptions()()
	before, err := c.topicAt(in.TopicARN)
	if err != nil {
		return err
	}
	given := attributes{in.AttributeName: in.AttributeValue}
	after, err := c.editTopic(before.Name, func(t *topic) error { return t.setAttributes(given) })
	if err != nil {
		return err
	}
	if get := topicAttributes[in.AttributeName].get; get(before) != get(after) || before.Retention != after.Retention {
		c.warnOfIdleAttributes(after.Name, given)
		action := audit.On(audit.Update, "topic", after.Name)
		action.Detail = "SetTopicAttributes: " + in.AttributeName
		c.operator.Record(c.ctx, action)
	}
	if in.AttributeName == deliveryPolicyName {
		return c.spreadDeliveryPolicy(after)
	}
	return nil
}
