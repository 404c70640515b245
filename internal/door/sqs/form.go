package sqs

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/base/lists"
)

// maxFormDepth is above the six parts of the longest name.
const maxFormDepth = 8

// formNode is a form as a tree, its names split at the dots: Entry.1.Id=a gives Entry -> 1 -> Id.
type formNode struct {
	path     string
	value    string
	children map[string]*formNode
}

func parseForm(encoded string) (*formNode, error) {
	if strings.Count(encoded, "&") > maxParameters {
		return nil, errTooManyParameters
	}
	values, err := url.ParseQuery(encoded)
	if err != nil {
		return nil, malformedInput.errorf("The request is not a valid form: %v.", err)
	}
	root := &formNode{}
	for name, given := range values {
		if len(given) > 1 {
			return nil, malformedInput.errorf("The parameter %s is given more than once.", quoted(name))
		}
		node := root
		for _, part := range strings.SplitN(name, ".", maxFormDepth) {
			node = node.child(part)
		}
		node.path, node.value = name, given[0]
	}
	return root, nil
}

func (n *formNode) child(name string) *formNode {
	if n.children == nil {
		n.children = map[string]*formNode{}
	}
	if n.children[name] == nil {
		n.children[name] = &formNode{path: name}
	}
	return n.children[name]
}

// items returns the members of a list in the order of their numbers. Old clients leave out the
// number of an only member.
func (n *formNode) items() []*formNode {
	numbered := map[int]*formNode{}
	for name, child := range n.children {
		if number, err := strconv.Atoi(name); err == nil {
			numbered[number] = child
		}
	}
	if len(numbered) == 0 && (n.value != "" || n.children != nil) {
		return []*formNode{n}
	}
	return lists.Map(slices.Sorted(maps.Keys(numbered)), func(number int) *formNode { return numbered[number] })
}

// decode fills in the input of an action. A field's parameter is its query tag, or else its name.
func (n *formNode) decode(into reflect.Value) error {
	switch into.Kind() {
	case reflect.String:
		into.SetString(n.value)
	case reflect.Int:
		number, err := strconv.Atoi(n.value)
		if err != nil {
			return invalidParameterValue.errorf("Value %s for parameter %s is invalid. Reason: Must be an integer.", quoted(n.value), quoted(n.path))
		}
		into.SetInt(int64(number))
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return n.decode(into.Elem())
	case reflect.Slice:
		return n.decodeSlice(into)
	case reflect.Map:
		return n.decodeMap(into)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(into.Type()) {
			if child := n.children[cmp.Or(field.Tag.Get("query"), field.Name)]; child != nil && field.IsExported() {
				if err := child.decode(into.FieldByIndex(field.Index)); err != nil {
					return err
				}
			}
		}
	default:
		panic("no form encoding for " + into.Type().String())
	}
	return nil
}

func (n *formNode) decodeSlice(into reflect.Value) error {
	if into.Type().Elem().Kind() == reflect.Uint8 {
		raw, err := base64.StdEncoding.DecodeString(n.value)
		if err != nil {
			return malformedInput.errorf("The parameter %s is not valid base64.", quoted(n.path))
		}
		into.SetBytes(raw)
		return nil
	}
	items := n.items()
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		if err := item.decode(into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (n *formNode) decodeMap(into reflect.Value) error {
	into.Set(reflect.MakeMap(into.Type()))
	for _, item := range n.items() {
		name := cmp.Or(item.children["Name"], item.children["Key"])
		if name == nil {
			return missing(quoted(n.path + ".N.Name"))
		}
		key, value := reflect.ValueOf(name.value), reflect.New(into.Type().Elem()).Elem()
		if into.MapIndex(key).IsValid() {
			return invalidParameterValue.errorf("The name %s is given more than once.", quoted(name.value))
		}
		if err := item.child("Value").decode(value); err != nil {
			return err
		}
		into.SetMapIndex(key, value)
	}
	return nil
}
