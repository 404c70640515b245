package sqs

import (
	"slices"

	"waybill/internal/admin/audit"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

const (
	policyName           = "Policy"
	maxPermissionActions = 7
)

var (
	// sharedActions may be given to another account, and ownersActions may not.
	sharedActions = []string{
		"*", "SendMessage", "ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility", "GetQueueAttributes", "GetQueueUrl",
		"ListDeadLetterSourceQueues", "PurgeQueue",
	}
	ownersActions = []string{
		"AddPermission", "RemovePermission", "CreateQueue", "DeleteQueue", "ListQueues", "SetQueueAttributes", "TagQueue", "UntagQueue", "ListQueueTags",
	}
)

type addPermissionInput struct {
	queueRef
	Label    string
	Accounts []string `json:"AWSAccountIds" query:"AWSAccountId"`
	Actions  []string `query:"ActionName"`
}

func (in *addPermissionInput) check() error {
	switch {
	case in.Label == "":
		return missing("Label")
	case !sqs.IsName(in.Label):
		return invalidValue("Label", in.Label, "Label can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in length.")
	case len(in.Actions) == 0:
		return missing("Actions")
	case len(in.Actions) > maxPermissionActions:
		return overLimit.errorf("%d Actions were found, maximum allowed is %d.", len(in.Actions), maxPermissionActions)
	case len(in.Accounts) == 0:
		return invalidValue("PrincipalId", "[]", "Unable to verify.")
	}
	for _, account := range in.Accounts {
		if !awsapi.IsAccountID(account) {
			return invalidValue("PrincipalId", "["+account+"]", "Unable to verify.")
		}
	}
	for _, action := range in.Actions {
		if slices.Contains(ownersActions, action) {
			return invalidValue("ActionName", "SQS:"+action, "Only the queue owner is allowed to invoke this action.")
		} else if !slices.Contains(sharedActions, action) {
			return invalidValue("ActionName", "SQS:"+action, "Please refer to the appropriate WSDL for a list of valid actions.")
		}
	}
	return nil
}

func (c *call) addPermission(in *addPermissionInput) error {
	if err := in.check(); err != nil {
		return err
	}
	return c.editPolicy("AddPermission: "+in.Label, func(policy *awsapi.Policy) error {
		if !policy.Allow(in.Label, "SQS", queueAttributes["QueueArn"].get(c.queue), in.Accounts, in.Actions) {
			return invalidValue("Label", in.Label, "Already exists.")
		}
		return nil
	})
}

type removePermissionInput struct {
	queueRef
	Label string
}

func (c *call) removePermission(in *removePermissionInput) error {
	if in.Label == "" {
		return missing("Label")
	}
	return c.editPolicy("RemovePermission: "+bare(in.Label), func(policy *awsapi.Policy) error {
		if !policy.Remove(in.Label) {
			return invalidValue("Label", in.Label, "can't find label on existing policy.")
		}
		return nil
	})
}

func (c *call) editPolicy(what string, edit func(*awsapi.Policy) error) error {
	given := map[string]string{}
	err := c.editQueue(func(q *queue) error {
		policy, err := awsapi.ParsePolicy(q.note(policyName), queueAttributes["QueueArn"].get(q)+"/SQSDefaultPolicy")
		if err != nil {
			return invalidAttributeValue.errorf("Invalid value for the parameter Policy. Reason: it is not a JSON object.")
		}
		if err := edit(policy); err != nil {
			return err
		}
		given[policyName] = policy.Text()
		return q.setAttributes(given)
	})
	if err == nil {
		c.warnOfIdleAttributes(c.queue.Name, given)
		c.record(audit.Update, c.queue.Name, what, 0)
	}
	return err
}
