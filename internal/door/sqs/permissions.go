package sqs

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"

	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/protocol/sqs"
)

const (
	policyName           = "Policy"
	maxPermissionActions = 7
)

var (
	accountID = regexp.MustCompile(`^[0-9]{12}$`)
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
		if !accountID.MatchString(account) {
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
	return c.editPolicy("AddPermission: "+in.Label, func(statements []any) ([]any, error) {
		if slices.ContainsFunc(statements, labelled(in.Label)) {
			return nil, invalidValue("Label", in.Label, "Already exists.")
		}
		return append(statements, map[string]any{
			"Sid": in.Label, "Effect": "Allow", "Resource": queueAttributes["QueueArn"].get(c.queue),
			"Principal": map[string]any{"AWS": oneOrList(lists.Map(in.Accounts, func(id string) string { return "arn:aws:iam::" + id + ":root" }))},
			"Action":    oneOrList(lists.Map(in.Actions, func(action string) string { return "SQS:" + action })),
		}), nil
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
	return c.editPolicy("RemovePermission: "+bare(in.Label), func(statements []any) ([]any, error) {
		if !slices.ContainsFunc(statements, labelled(in.Label)) {
			return nil, invalidValue("Label", in.Label, "can't find label on existing policy.")
		}
		return slices.DeleteFunc(statements, labelled(in.Label)), nil
	})
}

func labelled(label string) func(statement any) bool {
	return func(statement any) bool {
		fields, _ := statement.(map[string]any)
		return fields["Sid"] == label
	}
}

func oneOrList(values []string) any {
	if len(values) == 1 {
		return values[0]
	}
	return values
}

// editPolicy changes the statements of the queue's policy, which goes when its last statement does.
func (c *call) editPolicy(what string, edit func(statements []any) ([]any, error)) error {
	var text []byte
	err := c.editQueue(func(q *queue) error {
		var policy map[string]any
		if err := json.Unmarshal([]byte(cmp.Or(q.note(policyName), "null")), &policy); err != nil {
			return invalidAttributeValue.errorf("Invalid value for the parameter Policy. Reason: it is not a JSON object.")
		} else if policy == nil {
			policy = map[string]any{"Version": "2008-10-17", "Id": queueAttributes["QueueArn"].get(q) + "/SQSDefaultPolicy"}
		}
		statements, isList := policy["Statement"].([]any)
		if only := policy["Statement"]; !isList && only != nil {
			statements = []any{only}
		}
		statements, err := edit(statements)
		if policy["Statement"], text = statements, nil; err == nil && len(statements) > 0 {
			text, err = json.Marshal(policy)
		}
		if err != nil {
			return err
		}
		return q.setAttributes(map[string]string{policyName: string(text)})
	})
	if err == nil {
		c.warnOfIdleAttributes(c.queue.Name, map[string]string{policyName: string(text)})
		c.record(audit.Update, c.queue.Name, what, 0)
	}
	return err
}
