package sqs

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/log"
	"waybill/internal/buffers"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

// namespace is the parts of one that the door uses.
type namespace struct {
	engine
	Subscriptions delivery.Subscriptions
	Workers       delivery.Workers
	Records       delivery.Records
	Logs          log.Logs
	Documents     documents.Documents
}

type engine interface {
	Name() string
	Now() time.Time
	Commit(context.Context, broker.Step) ([]broker.Placement, error)
}

func partsOf(ns *broker.Namespace) namespace {
	return namespace{ns, ns.Subscriptions, ns.Workers, ns.Records, ns.Logs, ns.Documents}
}

// call is one authenticated request. The handlers are its methods.
type call struct {
	*Server
	ctx      context.Context
	request  *http.Request
	ns       namespace
	operator admin.Operator
	user     *auth.User
	// roles are the action's, of which the user needs one on the queue that it is about.
	roles  auth.Role
	region string
	share  *buffers.Share
	listed *connections.Connection
	// queue is set for an action whose input has a queueRef.
	queue *queue
}

// record logs an action that took messages out of a queue, or changed which will stay there.
func (c *call) record(verb audit.Verb, queue, detail string, count int64) {
	c.operator.Record(c.ctx, audit.Action{Verb: verb, Subscription: queue, Detail: detail, Count: count})
}

// action is a handler and what it needs.
type action struct {
	awsapi.Needs
	// run gives a nil result for an action that answers with nothing.
	run func(c *call, decode func(input any) error) (result any, err error)
}

func (a action) creating() action   { a.Creates = true; return a }
func (a action) publishing() action { a.Publishes = true; return a }

var actions = map[string]action{
	// Workers often "create" a queue only to learn its URL, so createQueue asks for Admin itself.
	"CreateQueue":        answers(auth.AnyRole, (*call).createQueue).creating(),
	"DeleteQueue":        does(auth.Admin, (*call).deleteQueue),
	"GetQueueUrl":        answers(auth.AnyRole, (*call).getQueueURL),
	"ListQueues":         answers(auth.AnyRole, (*call).listQueues),
	"PurgeQueue":         does(auth.Admin, (*call).purgeQueue),
	"GetQueueAttributes": answers(auth.AnyRole, (*call).getQueueAttributes),
	"SetQueueAttributes": does(auth.Admin, (*call).setQueueAttributes),
	"TagQueue":           does(auth.Admin, (*call).tagQueue),
	"UntagQueue":         does(auth.Admin, (*call).untagQueue),
	"ListQueueTags":      answers(auth.AnyRole, (*call).listQueueTags),
	"AddPermission":      does(auth.Admin, (*call).addPermission),
	"RemovePermission":   does(auth.Admin, (*call).removePermission),

	"SendMessage":                  answers(auth.Publish, (*call).sendMessage).publishing(),
	"SendMessageBatch":             answers(auth.Publish, (*call).sendMessageBatch).publishing(),
	"ReceiveMessage":               answers(auth.Consume, (*call).receiveMessage),
	"DeleteMessage":                does(auth.Consume, outcomeOf(deletion).one),
	"DeleteMessageBatch":           answers(auth.Consume, outcomeOf(deletion).batch),
	"ChangeMessageVisibility":      does(auth.Consume, outcomeOf(visibilityChange).one),
	"ChangeMessageVisibilityBatch": answers(auth.Consume, outcomeOf(visibilityChange).batch),

	"ListDeadLetterSourceQueues": answers(auth.AnyRole, (*call).listDeadLetterSources),
	"StartMessageMoveTask":       answers(auth.Admin, (*call).startMoveTask),
	"ListMessageMoveTasks":       answers(auth.View, (*call).listMoveTasks),
	"CancelMessageMoveTask":      answers(auth.Admin, (*call).cancelMoveTask),
}

// Actions lists the door's actions by name.
func Actions() []string { return slices.Sorted(maps.Keys(actions)) }

func answers[In, Out any](roles auth.Role, handle func(*call, *In) (Out, error)) action {
	return action{awsapi.Needs{Roles: roles}, func(c *call, decode func(any) error) (any, error) {
		var in In
		err := decode(&in)
		if ref, named := any(&in).(interface{ find(*call) (*queue, error) }); named && err == nil {
			c.queue, err = ref.find(c)
		}
		if err != nil {
			return nil, err
		}
		return handle(c, &in)
	}}
}

func does[In any](roles auth.Role, handle func(*call, *In) error) action {
	return answers(roles, func(c *call, in *In) (any, error) { return nil, handle(c, in) })
}

// intParameter returns an optional number, or fallback, once it is known to be within bounds.
func intParameter(name string, given *int, fallback, least, most int) (int, error) {
	if given == nil {
		return fallback, nil
	}
	if *given < least || *given > most {
		return 0, invalidParameterValue.errorf(
			"Value %d for parameter %s is invalid. Reason: Must be between %d and %d.", *given, name, least, most)
	}
	return *given, nil
}

func checkToken(parameter, value string) error {
	if value != "" && !sqs.IsToken(value) {
		return invalidValue(parameter, value, fmt.Sprintf("%s can only include alphanumeric and punctuation characters. 1 to %d in length.", parameter, sqs.MaxTokenBytes))
	}
	return nil
}
