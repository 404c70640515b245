package sqs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/awsapi"
)

const (
	redrivePolicyName      = "RedrivePolicy"
	redriveAllowPolicyName = "RedriveAllowPolicy"
	// targetARNNote keeps the target's ARN as it was given, since tools compare it with their own.
	targetARNNote = "deadLetterTargetArn"

	defaultReceiveCount = "10"
	maxReceiveCount     = 1000
	maxAllowedSources   = 10
)

type redrivePolicy struct {
	TargetARN string `json:"deadLetterTargetArn"`
	// Clients write the count as a number or as a string, and json.Number takes both.
	MaxReceiveCount json.Number `json:"maxReceiveCount"`
}

// deadLetterTarget is the name of the queue that takes the subscription's dead letters, if one does.
func deadLetterTarget(s *catalog.Subscription) string {
	if s.Forward == nil {
		return ""
	}
	return s.Forward.Subscription
}

func (q *queue) redrivePolicy() string {
	target := deadLetterTarget(&q.Subscription)
	if target == "" || q.Retry.MaxAttempts == 0 {
		return ""
	}
	arn := q.note(targetARNNote)
	if given, _ := nameInARN(arn); given != target {
		arn = queueARN(q.region, target)
	}
	text, _ := json.Marshal(redrivePolicy{arn, json.Number(decimal(int64(q.Retry.MaxAttempts)))})
	return string(text)
}

func (q *queue) setRedrivePolicy(value string) error {
	if value == "" || value == "{}" {
		// Tools send back the empty policy that they read. A forward that SQS cannot show must stay.
		if q.redrivePolicy() != "" {
			q.Forward, q.Retry.MaxAttempts = nil, 0
		}
		q.setNote(targetARNNote, "")
		return nil
	}
	var policy redrivePolicy
	if len(value) > maxPolicyBytes || json.Unmarshal([]byte(value), &policy) != nil {
		return badRedrivePolicy("It must be a JSON object with deadLetterTargetArn and maxReceiveCount")
	}
	target, ok := nameInARN(policy.TargetARN)
	if !ok {
		return badRedrivePolicy("deadLetterTargetArn must be the ARN of a queue")
	}
	count, err := awsapi.ParseBetween(cmp.Or(policy.MaxReceiveCount.String(), defaultReceiveCount), 1, maxReceiveCount)
	if err != nil {
		return badRedrivePolicy("Invalid value for maxReceiveCount: " + err.Error())
	}
	q.Forward, q.Retry.MaxAttempts = &catalog.Forward{Subscription: target, SkipExpired: true}, count
	q.setNote(targetARNNote, policy.TargetARN)
	return nil
}

func badRedrivePolicy(reason string) error {
	return invalidParameterValue.errorf("The value for parameter RedrivePolicy is invalid. Reason: %s.", reason)
}

// checkDeadLetterTarget checks a redrive policy, if one is among the attributes just given to q.
func (c *call) checkDeadLetterTarget(q *queue, given named[string]) error {
	name := deadLetterTarget(&q.Subscription)
	if name == "" || given[redrivePolicyName] == "" {
		return nil
	}
	if !c.user.Knows(auth.Subscription, name) {
		return nil // They may keep such a target, and will be refused a new one without learning whether it exists.
	}
	target, err := c.queueNamed(auth.AnyRole, name)
	switch {
	case name == q.Name:
		return badRedrivePolicy("A queue cannot be its own dead-letter queue")
	case errors.Is(err, errs.ErrNotFound):
		return badRedrivePolicy("Dead letter target does not exist")
	case err != nil:
		return err
	case target.fifo() != q.fifo():
		return badRedrivePolicy("Dead-letter queue must be same type of queue as the source")
	case !target.allowsSource(q.Name):
		return badRedrivePolicy("The dead-letter queue's RedriveAllowPolicy does not allow this queue")
	}
	return nil
}

type redriveAllowPolicy struct {
	Permission string   `json:"redrivePermission"`
	SourceARNs []string `json:"sourceQueueArns,omitempty"`
}

func normalRedriveAllowPolicy(value string) (string, error) {
	if value == "" {
		return "", nil
	}
	var policy redriveAllowPolicy
	switch {
	case len(value) > maxPolicyBytes || json.Unmarshal([]byte(value), &policy) != nil,
		!slices.Contains([]string{"allowAll", "denyAll", "byQueue"}, policy.Permission):
		return "", errors.New("it must be a JSON object whose redrivePermission is allowAll, denyAll or byQueue")
	case (policy.Permission == "byQueue") != (len(policy.SourceARNs) > 0), len(policy.SourceARNs) > maxAllowedSources:
		return "", fmt.Errorf("byQueue, and nothing else, takes 1 to %d sourceQueueArns", maxAllowedSources)
	}
	text, err := json.Marshal(policy)
	return string(text), err
}

func (q *queue) allowsSource(name string) bool {
	var policy redriveAllowPolicy
	if json.Unmarshal([]byte(q.note(redriveAllowPolicyName)), &policy) != nil || policy.Permission == "allowAll" {
		return true
	}
	return slices.ContainsFunc(policy.SourceARNs, func(arn string) bool {
		allowed, _ := nameInARN(arn)
		return allowed == name
	})
}

type listSourcesInput struct {
	queueRef
	paging
}

type listSourcesResult struct {
	QueueURLs []string `json:"queueUrls" xml:"QueueUrl"`
	NextToken string   `json:",omitempty" xml:",omitempty"`
}

func (c *call) listDeadLetterSources(in *listSourcesInput) (*listSourcesResult, error) {
	page, err := c.sourcesOf(c.queue, in.paging)
	return &listSourcesResult{append([]string{}, page.QueueURLs...), page.NextToken}, err
}

func (c *call) sourcesOf(q *queue, page paging) (listQueuesResult, error) {
	return c.pageOfQueues(page, func(s *catalog.Subscription) bool { return deadLetterTarget(s) == q.Name })
}
