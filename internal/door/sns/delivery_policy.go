package sns

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"time"

	"waybill/internal/broker/catalog"
)

const (
	maxRetries         = 100
	maxDelaySeconds    = 3600
	defaultContentType = "text/plain; charset=UTF-8"
)

// deliveryPolicy is an endpoint's. It is put into effect as the settings of its push subscription.
type deliveryPolicy struct {
	Retry    *retryPolicy    `json:"healthyRetryPolicy"`
	Throttle *throttlePolicy `json:"throttlePolicy"`
	Request  *requestPolicy  `json:"requestPolicy"`
}

type retryPolicy struct {
	MinDelay *int `json:"minDelayTarget"`
	MaxDelay *int `json:"maxDelayTarget"`
	Retries  *int `json:"numRetries"`
}

type throttlePolicy struct {
	PerSecond int `json:"maxReceivesPerSecond"`
}

type requestPolicy struct {
	ContentType string `json:"headerContentType"`
}

// topicDeliveryPolicy holds the defaults of a topic's endpoints.
type topicDeliveryPolicy struct {
	HTTP struct {
		Retry    *retryPolicy    `json:"defaultHealthyRetryPolicy"`
		Throttle *throttlePolicy `json:"defaultThrottlePolicy,omitempty"`
		Request  *requestPolicy  `json:"defaultRequestPolicy"`
		Final    bool            `json:"disableSubscriptionOverrides"`
	} `json:"http"`
}

func (p *topicDeliveryPolicy) defaults() deliveryPolicy {
	return deliveryPolicy{p.HTTP.Retry, p.HTTP.Throttle, p.HTTP.Request}
}

// over fills in what p leaves out, from other and then from AWS's defaults.
func (p deliveryPolicy) over(other deliveryPolicy) deliveryPolicy {
	retry, request := *cmp.Or(p.Retry, other.Retry, &retryPolicy{}), *cmp.Or(p.Request, other.Request, &requestPolicy{})
	retry.MinDelay = cmp.Or(retry.MinDelay, new(min(20, *cmp.Or(retry.MaxDelay, new(20)))))
	retry.MaxDelay, retry.Retries = cmp.Or(retry.MaxDelay, new(max(20, *retry.MinDelay))), cmp.Or(retry.Retries, new(3))
	request.ContentType = cmp.Or(request.ContentType, defaultContentType)
	return deliveryPolicy{&retry, cmp.Or(p.Throttle, other.Throttle), &request}
}

func (p deliveryPolicy) check() error {
	p = p.over(deliveryPolicy{})
	_, _, badType := mime.ParseMediaType(p.Request.ContentType)
	switch retry := p.Retry; {
	case *retry.MinDelay < 1 || *retry.MinDelay > *retry.MaxDelay || *retry.MaxDelay > maxDelaySeconds:
		return fmt.Errorf("minDelayTarget must be at least 1, and maxDelayTarget from that to %d", maxDelaySeconds)
	case *retry.Retries < 0 || *retry.Retries > maxRetries:
		return fmt.Errorf("numRetries must be from 0 to %d", maxRetries)
	case p.Throttle != nil && (p.Throttle.PerSecond < 0 || p.Throttle.PerSecond > catalog.MaxPushRate):
		return fmt.Errorf("maxReceivesPerSecond must be from 1 to %d", catalog.MaxPushRate)
	case badType != nil || len(p.Request.ContentType) > 255:
		return errors.New("headerContentType must be a media type")
	}
	return nil
}

func parsePolicy(value string, into any) (string, error) {
	value, err := normalJSON(value)
	if err == nil && json.Unmarshal([]byte(value), into) != nil {
		err = errors.New("one of its values has the wrong type")
	}
	return value, err
}

func normalDeliveryPolicy(value string) (string, error) {
	var policy deliveryPolicy
	value, err := parsePolicy(value, &policy)
	return value, cmp.Or(err, policy.check())
}

func normalTopicDeliveryPolicy(value string) (string, error) {
	var policy topicDeliveryPolicy
	value, err := parsePolicy(value, &policy)
	return value, cmp.Or(err, policy.defaults().check())
}

func (t *topic) deliveryPolicy() (policy topicDeliveryPolicy) {
	_ = json.Unmarshal([]byte(t.note(deliveryPolicyName)), &policy) // It was checked when it was set, or is empty.
	return policy
}

func (t *topic) effectiveDeliveryPolicy() string {
	policy := t.deliveryPolicy()
	whole := policy.defaults().over(deliveryPolicy{})
	policy.HTTP.Retry, policy.HTTP.Request = whole.Retry, whole.Request
	text, _ := json.Marshal(policy)
	return string(text)
}

func (s *subscription) effectiveDeliveryPolicy(t *topic) deliveryPolicy {
	var own deliveryPolicy
	shared := t.deliveryPolicy()
	if !shared.HTTP.Final {
		_ = json.Unmarshal([]byte(s.binding.SNS.DeliveryPolicy), &own) // It was checked when it was set, or is empty.
	}
	return own.over(shared.defaults())
}

// applyDeliveryPolicy is called only when a policy is given, so that an operator's own settings last until then.
func (s *subscription) applyDeliveryPolicy(t *topic) {
	policy := s.effectiveDeliveryPolicy(t)
	s.holder.Retry = catalog.Retry{
		Initial: time.Duration(*policy.Retry.MinDelay) * time.Second, Max: time.Duration(*policy.Retry.MaxDelay) * time.Second,
		MaxAttempts: *policy.Retry.Retries + 1, MaxAge: catalog.Forever,
	}
	s.holder.Push.RatePerSecond = float64(cmp.Or(policy.Throttle, &throttlePolicy{}).PerSecond)
	s.holder.Push.SNS.ContentType = policy.Request.ContentType
}

// spreadDeliveryPolicy gives a topic's policy to the endpoints that are subscribed already.
func (c *call) spreadDeliveryPolicy(t *topic) error {
	all, err := c.subscriptionsTo(t.Name)
	for _, s := range all {
		if err == nil && s.pushed() {
			err = c.editSubscription(s, func(s *subscription) error { s.applyDeliveryPolicy(t); return nil })
		}
	}
	return err
}
