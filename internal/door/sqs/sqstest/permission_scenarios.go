package sqstest

import (
	"encoding/json"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

func (q Queue) permit(label string, actions ...string) error {
	return Err(q.Client.AddPermission(q.Context(), &sqs.AddPermissionInput{QueueUrl: q.URL, Label: &label, AWSAccountIds: []string{"111111111111"}, Actions: actions}))
}

func (q Queue) forbid(label string) error {
	return Err(q.Client.RemovePermission(q.Context(), &sqs.RemovePermissionInput{QueueUrl: q.URL, Label: &label}))
}

var permissionScenarios = []Scenario{
	{"permissions are statements of the policy", func(s *Session) {
		q := s.Standard()
		s.OK(q.permit("senders", "SendMessage"))
		s.OK(q.permit("workers", "ReceiveMessage", "DeleteMessage"))
		s.Refused(q.permit("workers", "*"), BadParameter)
		s.Refused(q.permit("owners", "DeleteQueue"), BadParameter)
		s.Refused(q.forbid("nobody"), BadParameter)
		s.OK(q.forbid("senders"))

		var policy struct{ Statement []map[string]any }
		s.OK(json.Unmarshal([]byte(q.Attributes()["Policy"]), &policy))
		s.Equal("statements", policy.Statement, []map[string]any{{
			"Sid": "workers", "Effect": "Allow", "Resource": *q.ARN(), "Action": []any{"SQS:ReceiveMessage", "SQS:DeleteMessage"},
			"Principal": map[string]any{"AWS": "arn:aws:iam::111111111111:root"},
		}})
	}},
}
