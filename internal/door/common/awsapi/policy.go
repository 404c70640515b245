package awsapi

import (
	"encoding/json"
	"regexp"
	"slices"

	"waybill/internal/base/lists"
)

var accountID = regexp.MustCompile(`^[0-9]{12}$`)

// IsAccountID reports whether the text has the form of one.
func IsAccountID(text string) bool { return accountID.MatchString(text) }

// Policy is the access policy of a queue or a topic, as AddPermission and RemovePermission edit it.
type Policy struct {
	fields     map[string]any
	statements []any
}

// ParsePolicy keeps all that it does not know. No text gives an empty policy with that id.
func ParsePolicy(text, id string) (*Policy, error) {
	p := &Policy{}
	if text != "" {
		if err := json.Unmarshal([]byte(text), &p.fields); err != nil {
			return nil, err
		}
	}
	if p.fields == nil {
		p.fields = map[string]any{"Version": "2008-10-17", "Id": id}
	}
	switch given := p.fields["Statement"].(type) {
	case nil:
	case []any:
		p.statements = given
	default:
		p.statements = []any{given}
	}
	return p, nil
}

// Allow adds a statement, unless the label is taken. Each action is given the service as its prefix.
func (p *Policy) Allow(label, service, resource string, accounts, actions []string) (added bool) {
	if slices.ContainsFunc(p.statements, labelled(label)) {
		return false
	}
	p.statements = append(p.statements, map[string]any{
		"Sid": label, "Effect": "Allow", "Resource": resource,
		"Principal": map[string]any{"AWS": oneOrList(lists.Map(accounts, func(id string) string { return "arn:aws:iam::" + id + ":root" }))},
		"Action":    oneOrList(lists.Map(actions, func(action string) string { return service + ":" + action })),
	})
	return true
}

// Remove takes out the statements that have the label.
func (p *Policy) Remove(label string) (found bool) {
	before := len(p.statements)
	p.statements = slices.DeleteFunc(p.statements, labelled(label))
	return len(p.statements) < before
}

// Text is empty once the last statement has gone.
func (p *Policy) Text() string {
	if len(p.statements) == 0 {
		return ""
	}
	p.fields["Statement"] = p.statements
	text, _ := json.Marshal(p.fields) // It holds only strings and what came from JSON.
	return string(text)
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
