package sns

import (
	"slices"

	"waybill/internal/admin/audit"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

// topicActions are those that a topic's policy may name.
var topicActions = []string{
	"AddPermission", "DeleteTopic", "GetTopicAttributes", "ListSubscriptionsByTopic", "Publish", "Receive", "RemovePermission", "SetTopicAttributes", "Subscribe",
}

type permissionInput struct {
	topicRef
	Label    string
	Accounts []string `query:"AWSAccountId"`
	Actions  []string `query:"ActionName"`
}

func (c *call) addPermission(in *permissionInput) error {
	return c.editPolicy("AddPermission", in, func(policy *awsapi.Policy) error {
		switch {
		case len(in.Accounts) == 0 || slices.ContainsFunc(in.Accounts, func(id string) bool { return !awsapi.IsAccountID(id) }):
			return invalid("AWSAccountId Reason: It must list account ids, of 12 digits each")
		case len(in.Actions) == 0 || slices.ContainsFunc(in.Actions, func(name string) bool { return !slices.Contains(topicActions, name) }):
			return invalid("Policy statement action out of service scope!")
		case !policy.Allow(in.Label, "SNS", in.TopicARN, in.Accounts, in.Actions):
			return invalid("Statement already exists")
		}
		return nil
	})
}

// removePermission is content with a label that is not there.
func (c *call) removePermission(in *permissionInput) error {
	return c.editPolicy("RemovePermission", in, func(policy *awsapi.Policy) error { policy.Remove(in.Label); return nil })
}

func (c *call) editPolicy(what string, in *permissionInput, edit func(*awsapi.Policy) error) error {
	before, err := c.topicAt(in.TopicARN)
	if err != nil {
		return err
	}
	if in.Label == "" || len(in.Label) > maxTextBytes || !sqs.IsText(in.Label) {
		return invalid("Label")
	}
	given := attributes{}
	after, err := c.editTopic(before.Name, func(t *topic) error {
		policy, err := awsapi.ParsePolicy(t.note("Policy"), "__default_policy_ID")
		if err == nil {
			err = edit(policy)
		}
		if err != nil {
			return err
		}
		given["Policy"] = policy.Text()
		return t.setAttributes(given)
	})
	if err == nil && after.note("Policy") != before.note("Policy") {
		c.warnOfIdleAttributes(after.Name, given)
		action := audit.On(audit.Update, "topic", after.Name)
		action.Detail = what + ": " + awsapi.Quoted(in.Label)
		c.operator.Record(c.ctx, action)
	}
	return err
}
