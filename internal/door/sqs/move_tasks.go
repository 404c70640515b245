package sqs

import (
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
)

const (
	maxMovesPerSecond = 500
	maxListedTasks    = 10
)

type startMoveInput struct {
	SourceARN      string `json:"SourceArn" query:"SourceArn"`
	DestinationARN string `json:"DestinationArn" query:"DestinationArn"`
	PerSecond      *int   `json:"MaxNumberOfMessagesPerSecond" query:"MaxNumberOfMessagesPerSecond"`
}

type taskRef struct{ TaskHandle string }

func (c *call) startMoveTask(in *startMoveInput) (*taskRef, error) {
	source, err := c.queueOfARN(c.roles, "SourceArn", in.SourceARN)
	if err != nil {
		return nil, err
	}
	task, err := c.draftMoveTask(source, in)
	if err != nil {
		return nil, err
	}
	m := c.moverOf(c.ns)
	// Even a failed write may have stored the task.
	defer m.notify()
	err = m.update(c.ctx, source.ID, func(history *moveHistory) error {
		if history.active() != nil {
			return unsupportedOperation.errorf("There is already a task running. Only one active task is allowed for a source queue arn at a given time.")
		}
		history.Queue = source.Name
		history.Tasks = slices.Insert(history.Tasks[:min(len(history.Tasks), maxListedTasks-1)], 0, task)
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.record(audit.Redrive, source.Name, "StartMessageMoveTask", task.ToMove)
	return &taskRef{task.Handle}, nil
}

func (c *call) draftMoveTask(source *queue, in *startMoveInput) (task moveTask, err error) {
	if task.PerSecond, err = intParameter("MaxNumberOfMessagesPerSecond", in.PerSecond, 0, 1, maxMovesPerSecond); err != nil {
		return task, err
	}
	feeders, err := c.ns.Subscriptions.List()
	if err != nil {
		return task, err
	}
	feeders = slices.DeleteFunc(feeders, func(s catalog.Subscription) bool { return deadLetterTarget(&s) != source.Name })
	if len(feeders) == 0 {
		return task, invalidParameterValue.errorf("Source queue must be configured as a Dead Letter Queue.")
	}
	if in.DestinationARN != "" {
		destination, err := c.queueOfARN(auth.Publish, "DestinationArn", in.DestinationARN)
		if err != nil {
			return task, err
		}
		if destination.fifo() != source.fifo() || destination.ID == source.ID {
			return task, invalidParameterValue.errorf("The destination must be another queue of the same type as the source.")
		}
		task.Destination = destination.Name
	} else if !c.user.MayEvery(auth.Publish, auth.Subscription, "") {
		// Each message says where it came from, and might name any queue. So this user's all go to one.
		if task.Destination = feeders[0].Name; len(feeders) > 1 || !c.user.May(auth.Publish, auth.Subscription, task.Destination) {
			return task, c.user.Refusal(auth.Publish, "every queue that a message may have come from; or give a DestinationArn")
		}
	}
	stats, err := c.ns.Subscriptions.Stats(source.Name)
	task.Handle = historyName(source.ID) + "-" + rand.Text()
	task.Status, task.ToMove, task.StartedAt = taskRunning, visibleMessages(&stats), c.ns.Now().UnixMilli()
	return task, err
}

func (c *call) queueOfARN(anyOf auth.Role, parameter, arn string) (*queue, error) {
	if arn == "" {
		return nil, missing(parameter)
	}
	name, ok := nameInARN(arn)
	if !ok {
		return nil, invalidParameterValue.errorf("Value %s for parameter %s is invalid. Reason: Must be the ARN of a queue.", quoted(arn), parameter)
	}
	q, err := c.queueNamed(anyOf, name)
	if errors.Is(err, errs.ErrNotFound) {
		return nil, resourceNotFound.errorf("The resource that you specified for the %s parameter doesn't exist.", parameter)
	}
	return q, err
}

type listMovesInput struct {
	SourceARN  string `json:"SourceArn" query:"SourceArn"`
	MaxResults *int
}

type listedTask struct {
	TaskHandle                        string `json:",omitempty" xml:",omitempty"`
	Status                            taskStatus
	SourceARN                         string `json:"SourceArn" xml:"SourceArn"`
	DestinationARN                    string `json:"DestinationArn,omitempty" xml:"DestinationArn,omitempty"`
	MaxNumberOfMessagesPerSecond      int    `json:",omitempty" xml:",omitempty"`
	ApproximateNumberOfMessagesMoved  int64
	ApproximateNumberOfMessagesToMove int64
	FailureReason                     string `json:",omitempty" xml:",omitempty"`
	StartedTimestamp                  int64
}

type listMovesResult struct {
	Results []listedTask `xml:"ListMessageMoveTasksResultEntry"`
}

func (c *call) listMoveTasks(in *listMovesInput) (*listMovesResult, error) {
	source, err := c.queueOfARN(c.roles, "SourceArn", in.SourceARN)
	if err != nil {
		return nil, err
	}
	limit, err := intParameter("MaxResults", in.MaxResults, 1, 1, maxListedTasks)
	if err != nil {
		return nil, err
	}
	history, err := c.moverOf(c.ns).load(c.ctx, source.ID)
	if err != nil {
		return nil, err
	}
	results := []listedTask{}
	for _, task := range history.Tasks[:min(limit, len(history.Tasks))] {
		listed := listedTask{
			Status: task.Status, SourceARN: queueARN(c.region, source.Name), MaxNumberOfMessagesPerSecond: task.PerSecond,
			ApproximateNumberOfMessagesMoved: task.Moved, ApproximateNumberOfMessagesToMove: task.ToMove,
			FailureReason: task.FailureReason, StartedTimestamp: task.StartedAt,
		}
		if task.Status == taskRunning {
			listed.TaskHandle = task.Handle
		}
		if task.Destination != "" {
			listed.DestinationARN = queueARN(c.region, task.Destination)
		}
		results = append(results, listed)
	}
	return &listMovesResult{results}, nil
}

type cancelMoveResult struct{ ApproximateNumberOfMessagesMoved int64 }

func (c *call) cancelMoveTask(in *taskRef) (*cancelMoveResult, error) {
	if in.TaskHandle == "" {
		return nil, missing("TaskHandle")
	}
	noTask := resourceNotFound.errorf("There is no running task with that handle.")
	name, _, _ := strings.Cut(in.TaskHandle, "-")
	queueID, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return nil, noTask
	}
	var result cancelMoveResult
	var source string
	err = c.moverOf(c.ns).update(c.ctx, uint32(queueID), func(history *moveHistory) error {
		task := history.active()
		if task == nil || task.Handle != in.TaskHandle || !c.user.May(auth.Admin, auth.Subscription, history.Queue) {
			return noTask
		}
		task.Status, result.ApproximateNumberOfMessagesMoved = taskCancelling, task.Moved
		source = history.Queue
		return nil
	})
	if err == nil {
		c.record(audit.Update, source, "CancelMessageMoveTask", 0)
	}
	return &result, err
}
