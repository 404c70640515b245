package yamlfile

import (
	"cmp"
	"encoding"
	"encoding/base64"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Encode writes a struct so that Decode reads the same back. Fields keep their order, and a map's
// keys are sorted. A field that is zero or an empty list or map is left out, but a pointer to one is not.
//
// The library's encoder is not used, because it can write text in forms that checkText refuses.
func Encode(value any) []byte {
	var text []byte
	for _, line := range linesOf(reflect.Indirect(reflect.ValueOf(value))) {
		text = append(append(text, line...), '\n')
	}
	return text
}

// linesOf gives the lines of a list or a mapping, with no indentation.
func linesOf(v reflect.Value) (lines []string) {
	add := func(label string, value reflect.Value) {
		value = reflect.Indirect(value)
		if text, ok := scalarText(value); ok {
			lines = append(lines, label+" "+text)
			return
		}
		inner := linesOf(value)
		switch {
		case len(inner) == 0 && value.Kind() == reflect.Slice:
			lines = append(lines, label+" []")
		case len(inner) == 0:
			lines = append(lines, label+" {}")
		case label == "-":
			lines, inner = append(lines, "- "+inner[0]), inner[1:]
		default:
			lines = append(lines, label)
		}
		for _, line := range inner {
			lines = append(lines, "  "+line)
		}
	}
	switch v.Kind() {
	case reflect.Slice:
		for i := range v.Len() {
			add("-", v.Index(i))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			add(quoted(key.String())+":", v.MapIndex(key))
		}
	default:
		for _, f := range reflect.VisibleFields(v.Type()) {
			name, _, _ := strings.Cut(cmp.Or(f.Tag.Get("yaml"), f.Tag.Get("json")), ",")
			if field := v.FieldByIndex(f.Index); name != "" && name != "-" && !isEmpty(field) {
				add(name+":", field)
			}
		}
	}
	return lines
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

func scalarText(v reflect.Value) (text string, isScalar bool) {
	switch value := v.Interface().(type) {
	case encoding.TextMarshaler:
		marshalled, _ := value.MarshalText() // Those of settings do not fail.
		return quoted(string(marshalled)), true
	case []byte:
		return quoted(base64.StdEncoding.EncodeToString(value)), true
	}
	switch v.Kind() {
	case reflect.Struct, reflect.Slice, reflect.Map:
		return "", false
	case reflect.String:
		return quoted(v.String()), true
	case reflect.Float64:
		return strconv.FormatFloat(v.Float(), 'f', -1, 64), true
	}
	return fmt.Sprint(v.Interface()), true
}

var (
	// plainText is a word, a URL or a duration, in which YAML sees nothing but text.
	plainText = regexp.MustCompile(`^([A-Za-z$]([\w./:@*${}=-]*[\w/*}])?|([0-9]+(d|h|m|s|ms))+)$`)
	// otherMeaning is the words that some reader of YAML takes for something else.
	otherMeaning = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// quoted relies on each of Go's escapes being one of YAML's.
func quoted(text string) string {
	if plainText.MatchString(text) && !otherMeaning.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}
