package awsapi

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

// maxFormDepth is above the eight parts of the longest name.
const maxFormDepth = 10

// Form is a form as a tree, its names split at the dots: Entry.1.Id=a gives Entry -> 1 -> Id.
type Form struct {
	path     string
	value    string
	children map[string]*Form
}

// ParseForm reads the parameters of a Query request.
func ParseForm(encoded string) (*Form, error) {
	if strings.Count(encoded, "&") > MaxParameters {
		return nil, ErrTooManyParameters
	}
	values, err := url.ParseQuery(encoded)
	if err != nil {
		return nil, MalformedInput.Errorf("The request is not a valid form: %v.", err)
	}
	root := &Form{}
	for name, given := range values {
		if len(given) > 1 {
			return nil, MalformedInput.Errorf("The parameter %s is given more than once.", Quoted(name))
		}
		node := root
		for _, part := range strings.SplitN(name, ".", maxFormDepth) {
			node = node.child(part)
		}
		node.path, node.value = name, given[0]
	}
	return root, nil
}

// Value gives a parameter whose name has no dot.
func (n *Form) Value(name string) (value string, given bool) {
	if child := n.children[name]; child != nil {
		return child.value, true
	}
	return "", false
}

// Rename has the parameters under one name decoded as those of another.
func (n *Form) Rename(from, to string) { n.children[to] = n.children[from] }

// Decode fills in the input of an action, which is a pointer to a struct.
func (n *Form) Decode(input any) error { return n.decode(reflect.ValueOf(input).Elem()) }

func (n *Form) child(name string) *Form {
	if n.children == nil {
		n.children = map[string]*Form{}
	}
	if n.children[name] == nil {
		n.children[name] = &Form{path: name}
	}
	return n.children[name]
}

// items returns the members of a list in the order of their numbers. Old clients leave out the
// number of an only member, and SNS puts a word before the numbers.
func (n *Form) items() []*Form {
	n = cmp.Or(n.children["member"], n.children["entry"], n)
	numbered := map[int]*Form{}
	for name, child := range n.children {
		if number, err := strconv.Atoi(name); err == nil {
			numbered[number] = child
		}
	}
	if len(numbered) == 0 && (n.value != "" || n.children != nil) {
		return []*Form{n}
	}
	return lists.Map(slices.Sorted(maps.Keys(numbered)), func(number int) *Form { return numbered[number] })
}

// decode goes by reflection. A field's parameter is its query tag, or else its name.
func (n *Form) decode(into reflect.Value) error {
	switch into.Kind() {
	case reflect.String:
		into.SetString(n.value)
	case reflect.Int:
		number, err := strconv.Atoi(n.value)
		if err != nil {
			return InvalidParameterValue.Errorf("Value %s for parameter %s is invalid. Reason: Must be an integer.", Quoted(n.value), Quoted(n.path))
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

func (n *Form) decodeSlice(into reflect.Value) error {
	if into.Type().Elem().Kind() == reflect.Uint8 {
		raw, err := base64.StdEncoding.DecodeString(n.value)
		if err != nil {
			return MalformedInput.Errorf("The parameter %s is not valid base64.", Quoted(n.path))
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

func (n *Form) decodeMap(into reflect.Value) error {
	into.Set(reflect.MakeMap(into.Type()))
	for _, item := range n.items() {
		name := cmp.Or(item.children["Name"], item.children["Key"], item.children["key"])
		if name == nil {
			return Missing(Quoted(n.path + ".N.Name"))
		}
		key, value := reflect.ValueOf(name.value), reflect.New(into.Type().Elem()).Elem()
		if into.MapIndex(key).IsValid() {
			return InvalidParameterValue.Errorf("The name %s is given more than once.", Quoted(name.value))
		}
		if err := cmp.Or(item.children["value"], item.child("Value")).decode(value); err != nil {
			return err
		}
		into.SetMapIndex(key, value)
	}
	return nil
}
