package sqs

import (
	"cmp"
	"maps"
	"net/url"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/common/awsapi"
)

const (
	fifoSuffix = awsapi.FIFOSuffix
	notePrefix = "sqs."

	defaultRetention = 4 * 24 * time.Hour
	dedupWindow      = 5 * time.Minute
)

// queue is a subscription as SQS sees it. What the engine has a setting for is read from that
// setting, so that edits through other doors show; only the rest is kept in Notes.
type queue struct {
	catalog.Subscription
	region string
}

func newSubscription(name string) catalog.Subscription {
	s := catalog.NewQueue(name)
	s.Ordered = strings.HasSuffix(name, fifoSuffix)
	s.TTL, s.HasTTL = defaultRetention, true
	s.Inbox.DedupWindow = dedupWindow
	return s
}

func (q *queue) fifo() bool { return awsapi.IsFIFOQueue(&q.Subscription) }

func (q *queue) note(name string) string { return q.Notes[notePrefix+name] }

// ownNotes must come before any change to Notes, which the broker shares with its callers.
func (q *queue) ownNotes() {
	shared := q.Notes
	q.Notes = make(map[string]string, len(shared))
	maps.Copy(q.Notes, shared)
}

// setNote removes the note if value is empty.
func (q *queue) setNote(name, value string) {
	if value == "" {
		delete(q.Notes, notePrefix+name)
	} else {
		q.Notes[notePrefix+name] = value
	}
}

func queueARN(region, name string) string { return awsapi.ARN("sqs", region, name) }

func nameInARN(arn string) (name string, ok bool) { return awsapi.ResourceIn(arn, "sqs") }

// queueRef is the parameter that names the queue in most actions.
type queueRef struct {
	QueueURL string `json:"QueueUrl" query:"QueueUrl"`
}

func (c *call) queueURL(name string) string {
	return awsapi.BaseURL(c.request) + "/" + awsapi.AccountID + "/" + url.PathEscape(name)
}

// find reads the last part of the URL's path. Old clients send the request to the URL instead of naming it.
func (ref queueRef) find(c *call) (*queue, error) {
	address := cmp.Or(ref.QueueURL, strings.Trim(c.request.URL.EscapedPath(), "/"))
	if address == "" {
		return nil, missing("QueueUrl")
	}
	path := strings.TrimRight(address, "/")
	name, err := url.PathUnescape(path[strings.LastIndexByte(path, '/')+1:])
	if err != nil || name == "" {
		return nil, invalidAddress.errorf("The address %s is not valid for this endpoint.", quoted(address))
	}
	return c.queueNamed(c.roles, name)
}

func (c *call) queueNamed(anyOf auth.Role, name string) (*queue, error) {
	if err := c.user.Check(anyOf, auth.Subscription, name); err != nil {
		return nil, err
	}
	s, err := c.ns.Subscriptions.Settings(name)
	return &queue{s, c.region}, err
}

// editQueue changes the request's queue. edit runs under the namespace's lock.
func (c *call) editQueue(edit func(*queue) error) error {
	_, err := c.ns.Subscriptions.PutSettings(c.ctx, c.queue.Name, func(s *catalog.Subscription, exists bool) error {
		if !exists {
			return errNoQueue
		}
		q := queue{*s, c.region}
		q.ownNotes()
		if err := edit(&q); err != nil {
			return err
		}
		before := *s
		*s = q.Subscription
		return scope.SubscriptionChange(c.user, &before, s)
	})
	return err
}

func (c *call) qualified(name string) queueName { return queueName{c.ns.Name(), name} }
