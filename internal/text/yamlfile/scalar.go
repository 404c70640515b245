package yamlfile

import (
	"encoding"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"

	"waybill/client"
)

var truth = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// isScalar reports whether v is written as one value, not as a list or a mapping.
func isScalar(v reflect.Value) bool {
	switch v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler, *[]byte:
		return true
	}
	return v.Kind() != reflect.Struct && v.Kind() != reflect.Slice && v.Kind() != reflect.Map
}

func decodeScalar(node ast.Node, v reflect.Value) error {
	switch n := node.(type) {
	case *ast.LiteralNode:
		return parseScalar(n.Value.Value, v)
	case ast.ScalarNode:
		return parseScalar(n.GetToken().Value, v)
	}
	return errors.New("expected one value, not a list or fields")
}

func parseScalar(text string, v reflect.Value) error {
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		return (*client.Duration)(target).UnmarshalText([]byte(text))
	case *[]byte:
		decoded, err := base64.StdEncoding.DecodeString(text)
		*target = decoded
		return err
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		b, ok := truth[strings.ToLower(text)]
		if !ok {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(b)
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Errorf("%q is not a number", text)
		}
		v.SetFloat(f)
	default:
		return parseInteger(text, v)
	}
	return nil
}

func parseInteger(text string, v reflect.Value) error {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return fmt.Errorf("%q is not a whole number", text)
	case err == nil && v.CanInt() && !v.OverflowInt(n):
		v.SetInt(n)
	case err == nil && v.CanUint() && n >= 0 && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	default:
		return fmt.Errorf("%s is out of range", text)
	}
	return nil
}

// checkChoice holds a text field to its enum tag, if it has one, in any letter case.
func checkChoice(v reflect.Value, enum string) error {
	if enum == "" || v.Kind() != reflect.String || v.String() == "" {
		return nil
	}
	choices, choice := strings.Split(enum, ","), strings.ToLower(v.String())
	if !slices.Contains(choices, choice) {
		return fmt.Errorf("%q is not one of %s", v.String(), strings.Join(choices, ", "))
	}
	v.SetString(choice)
	return nil
}
