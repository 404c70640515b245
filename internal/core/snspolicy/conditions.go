package snspolicy

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// condition tests one value: a string, a float64, a bool, nil or an untyped.
type condition func(value any) bool

// untyped is the text of a number in a header that has no type. It counts as both.
type untyped struct {
	text   string
	number float64
}

func asText(value any) (text string, ok bool) {
	if u, both := value.(untyped); both {
		return u.text, true
	}
	text, ok = value.(string)
	return text, ok
}

func asNumber(value any) (number float64, ok bool) {
	if u, both := value.(untyped); both {
		return u.number, true
	}
	number, ok = value.(float64)
	return number, ok
}

func onText(test func(string) bool) condition {
	return func(value any) bool {
		text, ok := asText(value)
		return ok && test(text)
	}
}

func onNumber(test func(float64) bool) condition {
	return func(value any) bool {
		number, ok := asNumber(value)
		return ok && test(number)
	}
}

var (
	textOperators = []string{"prefix", "suffix", "equals-ignore-case", "wildcard"}
	operators     = append([]string{"anything-but", "numeric", "exists", "cidr"}, textOperators...)
)

func compileCondition(item any) (condition, error) {
	switch want := item.(type) {
	case string:
		return onText(func(text string) bool { return text == want }), nil
	case float64:
		return compileNumeric([]any{"=", want})
	case bool, nil:
		return func(value any) bool { return value == want }, nil
	case map[string]any:
		return compileOperator(want)
	}
	return nil, refuse("Match value must be String, number, true, false, or null")
}

func onlyEntry(object map[string]any) (name string, operand any, _ error) {
	if len(object) != 1 {
		return "", nil, refuse("Only one key allowed in match expression")
	}
	name = slices.Collect(maps.Keys(object))[0]
	return name, object[name], nil
}

func compileOperator(object map[string]any) (condition, error) {
	name, operand, err := onlyEntry(object)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(textOperators, name):
		return compileText(name, operand)
	case name == "anything-but":
		return compileAnythingBut(operand)
	case name == "numeric":
		return compileNumeric(operand)
	case name == "cidr":
		return compileCIDR(operand)
	case name == "exists" && operand == true:
		return func(value any) bool { return value != nil && value != "" }, nil
	case name == "exists":
		return nil, refuse("exists match pattern must be either true or false.")
	}
	return nil, refuse("Unrecognized match type %.100s", name)
}

func compileText(operator string, operand any) (condition, error) {
	want, ok := operand.(string)
	switch {
	case !ok:
		return nil, refuse("%s match pattern must be a string", operator)
	case operator == "prefix":
		return onText(func(text string) bool { return strings.HasPrefix(text, want) }), nil
	case operator == "suffix":
		return onText(func(text string) bool { return strings.HasSuffix(text, want) }), nil
	case operator == "wildcard":
		return compileWildcard(want)
	}
	return onText(func(text string) bool { return strings.EqualFold(text, want) }), nil
}

// compileWildcard splits a pattern at its stars. A backslash makes the star or backslash after it an ordinary character.
func compileWildcard(pattern string) (condition, error) {
	var parts []string
	var part []byte
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			if i++; i == len(pattern) || pattern[i] != '*' && pattern[i] != '\\' {
				return nil, refuse("Invalid escape character at pos %d", i-1)
			}
			part = append(part, pattern[i])
		case c != '*':
			part = append(part, c)
		case len(parts) > 0 && len(part) == 0:
			return nil, refuse("Consecutive wildcard characters at pos %d", i-1)
		case len(parts) == MaxWildcards:
			return nil, refuse("A pattern can have at most %d wildcards", MaxWildcards)
		default:
			parts, part = append(parts, string(part)), nil
		}
	}
	last := string(part)
	if len(parts) == 0 {
		return compileCondition(last)
	}
	return onText(func(text string) bool {
		rest, ok := strings.CutPrefix(text, parts[0])
		for i := 1; ok && i < len(parts); i++ {
			_, rest, ok = strings.Cut(rest, parts[i])
		}
		return ok && strings.HasSuffix(rest, last)
	}), nil
}

func listOf(operand any) []any {
	if list, ok := operand.([]any); ok {
		return list
	}
	return []any{operand}
}

func compileAnythingBut(operand any) (condition, error) {
	if object, ok := operand.(map[string]any); ok {
		return compileAnythingButText(object)
	}
	// This list counts as one combination however long it is, so it is a set.
	excluded := map[any]bool{}
	for _, item := range listOf(operand) {
		switch item.(type) {
		case string, float64:
			excluded[item] = true
		default:
			return nil, refuse("Inside anything but list, start|null|boolean is not supported.")
		}
	}
	if len(excluded) == 0 {
		return nil, refuse("Empty arrays are not allowed")
	}
	return func(value any) bool {
		if u, both := value.(untyped); both {
			return !excluded[u.text] && !excluded[u.number]
		}
		return !excluded[value]
	}, nil
}

func compileAnythingButText(object map[string]any) (condition, error) {
	operator, operand, err := onlyEntry(object)
	patterns := listOf(operand)
	switch {
	case err != nil:
		return nil, err
	case !slices.Contains(textOperators, operator):
		return nil, refuse("Unsupported anything-but pattern: %.100s", operator)
	case len(patterns) == 0:
		return nil, refuse("Empty arrays are not allowed")
	case len(patterns) > MaxCombinations:
		return nil, errTooComplex
	}
	excluded := make([]condition, len(patterns))
	for i, pattern := range patterns {
		if excluded[i], err = compileText(operator, pattern); err != nil {
			return nil, err
		}
	}
	return func(value any) bool { return !meetsAny(excluded, value) }, nil
}

func meetsAny(conditions []condition, value any) bool {
	return slices.ContainsFunc(conditions, func(meets condition) bool { return meets(value) })
}

// compileNumeric takes one comparison, or a lower bound and then an upper one.
func compileNumeric(operand any) (condition, error) {
	list, _ := operand.([]any)
	if len(list) != 2 && len(list) != 4 {
		return nil, refuse("Value of numeric must be an array of one or two comparisons, such as [\">\", 0, \"<=\", 5].")
	}
	least, most := math.Inf(-1), math.Inf(1)
	for i := 0; i < len(list); i += 2 {
		operator, _ := list[i].(string)
		bound, isNumber := list[i+1].(float64)
		switch operator {
		case "=":
			least, most = bound, bound
		case ">=":
			least = bound
		case ">":
			least = math.Nextafter(bound, math.Inf(1))
		case "<=":
			most = bound
		case "<":
			most = math.Nextafter(bound, math.Inf(-1))
		default:
			return nil, refuse("Unrecognized numeric range operator: %.100v", list[i])
		}
		switch {
		case !isNumber:
			return nil, refuse("Value of %s must be numeric", operator)
		case math.Abs(bound) > MaxNumber:
			return nil, refuse("A number must be from -%.0f to %.0[1]f", MaxNumber)
		case len(list) == 4 && operator[0] != "><"[i/2]:
			return nil, refuse("Bad numeric range operator: %s", operator)
		case len(list) == 4 && least >= most:
			return nil, refuse("Bottom must be less than top")
		}
	}
	return onNumber(func(number float64) bool { return least <= number && number <= most }), nil
}

func compileCIDR(operand any) (condition, error) {
	text, _ := operand.(string)
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return nil, refuse("Malformed CIDR: it must be a range such as 10.0.0.0/24")
	}
	return onText(func(text string) bool {
		address, err := netip.ParseAddr(text)
		return err == nil && network.Contains(address)
	}), nil
}
