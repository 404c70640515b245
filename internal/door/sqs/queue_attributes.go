package sqs

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/delivery"
	"waybill/internal/door/common/awsapi"
)

// AWS's limits on a queue's settings.
const (
	maxDelaySeconds      = 900
	maxWaitSeconds       = 20
	maxVisibilitySeconds = 43_200
	maxRetentionSeconds  = 1_209_600
	maxMessageBytes      = 1 << 20
	maxPolicyBytes       = 8192
	maxKeyIDBytes        = 2048
)

// queueAttribute is one setting of a queue.
type queueAttribute struct {
	// get gives the value in its usual spelling, or nothing if the queue has none.
	get func(*queue) string
	// set is nil for an attribute that is read only. Its error is the reason a value is invalid.
	set      func(*queue, string) error
	fifoOnly bool
}

// notedNumber is a setting that only this door acts on.
type notedNumber struct {
	name                  string
	fallback, least, most int
}

var (
	waitSeconds  = notedNumber{"ReceiveMessageWaitTimeSeconds", 0, 0, maxWaitSeconds}
	messageBytes = notedNumber{"MaximumMessageSize", maxMessageBytes, 1024, maxMessageBytes}
)

const (
	contentBasedDeduplication = "ContentBasedDeduplication"
	deduplicationScope        = "DeduplicationScope"
	fifoThroughputLimit       = "FifoThroughputLimit"
	scopeGroup                = "messageGroup"
)

var queueAttributes = map[string]queueAttribute{
	"QueueArn":              {get: func(q *queue) string { return queueARN(q.region, q.Name) }},
	"CreatedTimestamp":      {get: func(q *queue) string { return decimal(q.CreatedAt.Unix()) }},
	"LastModifiedTimestamp": {get: func(q *queue) string { return decimal(q.UpdatedAt.Unix()) }},

	"VisibilityTimeout":      {get: func(q *queue) string { return wholeSeconds(q.Lease) }, set: (*queue).setVisibility},
	"DelaySeconds":           {get: func(q *queue) string { return wholeSeconds(q.Delay) }, set: (*queue).setDelay},
	"MessageRetentionPeriod": {get: (*queue).retention, set: (*queue).setRetention},
	"FifoQueue":              {get: (*queue).fifoFlag, set: (*queue).keepFifoFlag},
	redrivePolicyName:        {get: (*queue).redrivePolicy, set: (*queue).setRedrivePolicy},
	redriveAllowPolicyName:   noted(redriveAllowPolicyName, "", normalRedriveAllowPolicy),

	waitSeconds.name:  waitSeconds.attribute(),
	messageBytes.name: messageBytes.attribute(),

	contentBasedDeduplication: fifoChoice(contentBasedDeduplication, "false", "true"),
	deduplicationScope:        fifoChoice(deduplicationScope, "queue", scopeGroup),
	fifoThroughputLimit:       fifoChoice(fifoThroughputLimit, "perQueue", "perMessageGroupId"),

	// These are kept and returned, so that programs and templates written for AWS run, and do nothing.
	policyName:                     noted(policyName, "", normalPolicy),
	"KmsMasterKeyId":               noted("KmsMasterKeyId", "", awsapi.TextUpTo(maxKeyIDBytes)),
	"KmsDataKeyReusePeriodSeconds": noted("KmsDataKeyReusePeriodSeconds", "", awsapi.NumberBetween(60, 86_400)),
	"SqsManagedSseEnabled":         noted("SqsManagedSseEnabled", "false", awsapi.OneOf("false", "true")),
}

var queueCounts = map[string]func(*delivery.Stats) int64{
	"ApproximateNumberOfMessages":           visibleMessages,
	"ApproximateNumberOfMessagesNotVisible": func(s *delivery.Stats) int64 { return s.InFlight },
	"ApproximateNumberOfMessagesDelayed":    func(s *delivery.Stats) int64 { return s.Delayed + s.InBackoff },
}

func visibleMessages(s *delivery.Stats) int64 {
	return s.Pending - s.InFlight - s.Delayed - s.InBackoff
}

type getAttributesInput struct {
	queueRef
	AttributeNames []string `query:"AttributeName"`
}

type attributesResult struct {
	Attributes named[string] `json:",omitempty" xml:"Attribute"`
}

func (c *call) getQueueAttributes(in *getAttributesInput) (*attributesResult, error) {
	q := c.queue
	stats, err := c.ns.Subscriptions.Stats(q.Name)
	if err != nil {
		return nil, err
	}
	all := named[string]{}
	for name, count := range queueCounts {
		all[name] = decimal(count(&stats))
	}
	for name, attribute := range queueAttributes {
		all[name] = attribute.get(q)
	}
	for _, name := range in.AttributeNames {
		if _, known := all[name]; !known && name != "All" {
			return nil, unknownAttribute(name)
		}
	}
	everything := slices.Contains(in.AttributeNames, "All")
	maps.DeleteFunc(all, func(name, value string) bool {
		return value == "" || !everything && !slices.Contains(in.AttributeNames, name)
	})
	return &attributesResult{all}, nil
}

type setAttributesInput struct {
	queueRef
	Attributes named[string] `query:"Attribute"`
}

func (c *call) setQueueAttributes(in *setAttributesInput) error {
	draft := c.queue
	if len(in.Attributes) == 0 {
		return missing("Attribute.Name")
	}
	// Checking a dead-letter target looks at another queue, which an edit may not do.
	draft.ownNotes()
	if err := cmp.Or(draft.setAttributes(in.Attributes), c.checkDeadLetterTarget(draft, in.Attributes)); err != nil {
		return err
	}
	c.warnOfIdleAttributes(draft.Name, in.Attributes)
	var changed []string
	err := c.editQueue(func(q *queue) error {
		changed = slices.DeleteFunc(slices.Sorted(maps.Keys(in.Attributes)), func(name string) bool {
			return queueAttributes[name].get(q) == queueAttributes[name].get(draft)
		})
		return q.setAttributes(in.Attributes)
	})
	if err == nil && len(changed) > 0 {
		c.record(audit.Update, draft.Name, "SetQueueAttributes: "+strings.Join(changed, ", "), 0)
	}
	return err
}

func (q *queue) setAttributes(given named[string]) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		attribute := queueAttributes[name]
		if attribute.set == nil || attribute.fifoOnly && !q.fifo() {
			return unknownAttribute(name)
		}
		if err := attribute.set(q, given[name]); err != nil {
			if _, coded := errors.AsType[*awsapi.Error](err); coded {
				return err
			}
			return invalidAttributeValue.errorf("Invalid value for the parameter %s. Reason: %v.", name, err)
		}
	}
	if q.note(fifoThroughputLimit) == "perMessageGroupId" && q.note(deduplicationScope) != scopeGroup {
		return invalidAttributeValue.errorf("Invalid value for the parameter %s. Reason: perMessageGroupId needs the %s %s.",
			fifoThroughputLimit, deduplicationScope, scopeGroup)
	}
	return nil
}

// warnOfIdleAttributes tells the operator that a client asked for protection that it will not get.
func (c *call) warnOfIdleAttributes(queue string, given named[string]) {
	if given[policyName] != "" || given["KmsMasterKeyId"] != "" || strings.EqualFold(given["SqsManagedSseEnabled"], "true") {
		c.Logger.Warn("an SQS queue's access policy and encryption settings are kept but have no effect",
			"namespace", c.ns.Name(), "queue", queue)
	}
}

func unknownAttribute(name string) error {
	return invalidAttributeName.errorf("Unknown Attribute %s.", bare(name))
}

func (q *queue) setVisibility(value string) error {
	n, err := awsapi.ParseBetween(value, 0, maxVisibilitySeconds)
	q.Lease = seconds(n)
	return err
}

func (q *queue) setDelay(value string) error {
	n, err := awsapi.ParseBetween(value, 0, maxDelaySeconds)
	q.Delay = seconds(n)
	return err
}

func (q *queue) retention() string {
	if !q.HasTTL {
		return strconv.Itoa(maxRetentionSeconds)
	}
	return wholeSeconds(q.TTL)
}

func (q *queue) setRetention(value string) error {
	n, err := awsapi.ParseBetween(value, 60, maxRetentionSeconds)
	q.TTL, q.HasTTL = seconds(n), true
	return err
}

func (q *queue) fifoFlag() string {
	if q.fifo() {
		return "true"
	}
	return ""
}

func (q *queue) keepFifoFlag(value string) error {
	if !strings.EqualFold(value, strconv.FormatBool(q.fifo())) {
		return errors.New("a queue's type cannot be changed")
	}
	return nil
}

// noted is an attribute kept in Notes.
func noted(name, fallback string, normal awsapi.Normalizer) queueAttribute {
	return queueAttribute{
		get: func(q *queue) string { return cmp.Or(q.note(name), fallback) },
		set: func(q *queue, value string) error {
			value, err := normal(value)
			q.setNote(name, value)
			return err
		},
	}
}

// fifoChoice is an attribute of FIFO queues whose default is the first choice.
func fifoChoice(name string, choices ...string) queueAttribute {
	stored := noted(name, choices[0], awsapi.OneOf(choices...))
	return queueAttribute{fifoOnly: true, set: stored.set, get: func(q *queue) string {
		if !q.fifo() {
			return ""
		}
		return stored.get(q)
	}}
}

func (n notedNumber) attribute() queueAttribute {
	return noted(n.name, strconv.Itoa(n.fallback), awsapi.NumberBetween(n.least, n.most))
}

func (n notedNumber) of(q *queue) int {
	if value, err := strconv.Atoi(q.note(n.name)); err == nil {
		return value
	}
	return n.fallback
}
