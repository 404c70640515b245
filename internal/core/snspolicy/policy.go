// Package snspolicy compiles and runs the filter policies of Amazon SNS.
package snspolicy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// AWS's limits, but for MaxDepth, which counts nested objects and alternatives.
const (
	MaxBytes        = 256 << 10
	MaxKeys         = 5
	MaxCombinations = 150
	MaxNumber       = 1e9
	MaxWildcards    = 3
	MaxDepth        = 32
)

// Policy is a compiled filter policy, and a filter.Filter.
type Policy struct {
	root   *clause
	onBody bool
}

// clause is one object of a policy. All its fields must match and, if it has alternatives, one of those.
type clause struct {
	fields       []field
	alternatives []*clause
}

// field has either a nested clause or conditions.
type field struct {
	name   string
	nested *clause
	// A field matches if one of its values meets one of the conditions, or if it has none and ifAbsent is set.
	conditions []condition
	ifAbsent   bool
}

const (
	errTooComplex refusal = "Filter policy is too complex"
	errNested     refusal = "Filter policy scope MessageAttributes does not support nested filter policy"
)

// refusal is a reason in AWS's words, which programs match on.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// Compile checks a policy for message attributes or, with onBody, for the body.
func Compile(text string, onBody bool) (*Policy, error) {
	if len(text) > MaxBytes {
		return nil, refuse("Filter policy is over %d bytes", MaxBytes)
	}
	var object map[string]any
	if !utf8.ValidString(text) || json.Unmarshal([]byte(strings.TrimPrefix(text, "\uFEFF")), &object) != nil || object == nil {
		return nil, refuse("failed to parse JSON. A filter policy is a JSON object")
	}
	if len(object) > MaxKeys {
		return nil, refuse("Filter policy can not have more than %d keys", MaxKeys)
	}
	p := &Policy{onBody: onBody, root: &clause{}}
	if len(object) == 0 {
		return p, nil
	}
	var err error
	if p.root, _, err = p.compileClause(object, 1, 1); err != nil {
		return nil, err
	}
	return p, nil
}

// Empty reports whether the policy is {}, which takes everything.
func (p *Policy) Empty() bool { return len(p.root.fields)+len(p.root.alternatives) == 0 }

// compileClause also counts combinations as AWS does: each list's length times its level, multiplied
// together, with alternatives added up. An alternative is deeper than its clause, but on its level.
func (p *Policy) compileClause(object map[string]any, level, depth int) (_ *clause, combinations int, _ error) {
	switch {
	case len(object) == 0:
		return nil, 0, refuse("Empty objects are not allowed")
	case level > 1 && !p.onBody:
		return nil, 0, errNested
	case depth > MaxDepth:
		return nil, 0, errTooComplex
	}
	c, combinations := &clause{}, 1
	for _, name := range slices.Sorted(maps.Keys(object)) {
		var factor int
		var err error
		f := field{name: name}
		switch value := object[name].(type) {
		case map[string]any:
			f.nested, factor, err = p.compileClause(value, level+1, depth+1)
			c.fields = append(c.fields, f)
		case []any:
			if name == "$or" && areAlternatives(value) {
				c.alternatives, factor, err = p.compileAlternatives(value, level, depth+1)
			} else {
				factor, err = len(value)*level, f.compileConditions(value)
				c.fields = append(c.fields, f)
			}
		default:
			err = refuse("%.100q must be an object or an array", name)
		}
		if err != nil {
			return nil, 0, err
		}
		if combinations *= factor; combinations > MaxCombinations {
			return nil, 0, errTooComplex
		}
	}
	return c, combinations, nil
}

// areAlternatives follows AWS, to which any other "$or" is the name of a field.
func areAlternatives(list []any) bool {
	return len(list) > 1 && !slices.ContainsFunc(list, func(item any) bool {
		object, isObject := item.(map[string]any)
		return !isObject || slices.ContainsFunc(operators, func(name string) bool { return object[name] != nil })
	})
}

func (p *Policy) compileAlternatives(list []any, level, depth int) (clauses []*clause, combinations int, _ error) {
	for _, item := range list {
		c, more, err := p.compileClause(item.(map[string]any), level, depth)
		if err != nil {
			return nil, 0, err
		}
		clauses, combinations = append(clauses, c), combinations+more
	}
	return clauses, combinations, nil
}

func (f *field) compileConditions(list []any) error {
	if len(list) == 0 {
		return refuse("Empty arrays are not allowed")
	}
	for _, item := range list {
		if object, _ := item.(map[string]any); len(object) == 1 && object["exists"] == false {
			f.ifAbsent = true
			continue
		}
		c, err := compileCondition(item)
		if err != nil {
			return err
		}
		f.conditions = append(f.conditions, c)
	}
	return nil
}
