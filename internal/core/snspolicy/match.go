package snspolicy

import (
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/core/filter"
	"waybill/internal/event"
	"waybill/internal/protocol/sqs"
)

var (
	errNotObject = errors.New("the body is not a JSON object")
	errBadArray  = errors.New("a String.Array attribute is not a JSON array")
)

// Match reads the body only if that is the policy's scope.
func (p *Policy) Match(in *filter.Input) (bool, error) {
	if p.Empty() {
		return true, nil
	}
	if !p.onBody {
		attributes := attributes{Event: in.Event}
		if attributes.exist() && p.root.matches(attributes.meet) {
			return true, nil
		}
		return false, attributes.failure
	}
	body, err := in.Body()
	if _, isObject := body.(map[string]any); err == nil && !isObject {
		err = errNotObject
	}
	return err == nil && p.root.matchesIn(body), err
}

func (c *clause) matches(meets func(*field) bool) bool {
	for i := range c.fields {
		if !meets(&c.fields[i]) {
			return false
		}
	}
	return len(c.alternatives) == 0 || slices.ContainsFunc(c.alternatives, func(other *clause) bool { return other.matches(meets) })
}

// matchesIn takes a value of the body. In an array, one element must match the whole clause.
func (c *clause) matchesIn(value any) bool {
	if list, _ := value.([]any); len(list) > 0 {
		return slices.ContainsFunc(list, c.matchesIn)
	}
	object, _ := value.(map[string]any)
	return c.matches(func(f *field) bool {
		child, found := lookUp(object, f.name)
		if f.nested != nil {
			return f.nested.matchesIn(child)
		}
		return f.takes(child, found)
	})
}

// lookUp also reads a name with dots as a path.
func lookUp(object map[string]any, name string) (value any, found bool) {
	for object != nil {
		if value, found = object[name]; found {
			return value, true
		}
		first, rest, dotted := strings.Cut(name, ".")
		if !dotted {
			break
		}
		object, _ = object[first].(map[string]any)
		name = rest
	}
	return nil, false
}

func (f *field) takes(value any, found bool) bool {
	if !found {
		return f.ifAbsent
	}
	met, leaves := f.test(value)
	return met || !leaves && f.ifAbsent
}

// test looks at a value, or at each in an array. Only leaves count, so an object is as good as absent.
func (f *field) test(value any) (met, leaves bool) {
	switch value := value.(type) {
	case map[string]any:
		return false, false
	case []any:
		for i := 0; i < len(value) && !met; i++ {
			var more bool
			met, more = f.test(value[i])
			leaves = leaves || more
		}
		return met, leaves
	}
	return meetsAny(f.conditions, value), true
}

// attributes reads an event as a message's attributes.
type attributes struct {
	*event.Event
	failure error
}

// exist is false for a message that, as in AWS, matches no policy at all, not even one that asks for absence.
func (a *attributes) exist() bool {
	return len(a.Headers) > 0 || a.Type != "" || a.Version != "" || a.ContentType != ""
}

func (a *attributes) meet(f *field) bool { return f.takes(a.value(f.name)) }

func (a *attributes) label(name string) string {
	switch name {
	case sqs.TypeAttribute:
		return a.Type
	case sqs.VersionAttribute:
		return a.Version
	case sqs.ContentTypeAttribute:
		return a.ContentType
	}
	return ""
}

func (a *attributes) value(name string) (value any, found bool) {
	if text := a.label(name); text != "" {
		return a.typed(text, "")
	}
	for _, h := range slices.Backward(a.Headers) {
		if a.SameHeader(h.Name, name) {
			return a.typed(string(h.Value), h.Type)
		}
	}
	return nil, false
}

func (a *attributes) typed(text, dataType string) (value any, found bool) {
	switch {
	case !a.Origin.IsAWS():
		if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return untyped{text, number}, true
		}
	case strings.HasPrefix(dataType, "Binary"):
		return nil, false
	case strings.HasPrefix(dataType, "Number"):
		number, err := strconv.ParseFloat(text, 64)
		return number, err == nil
	case dataType == "String.Array":
		var list []any
		if json.Unmarshal([]byte(text), &list) != nil {
			a.failure = errBadArray
			return nil, false
		}
		return list, true
	}
	return text, true
}
