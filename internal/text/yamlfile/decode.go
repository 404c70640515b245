package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// maxMergeDepth also ends a mapping that merges itself.
const maxMergeDepth = 16

type decoder struct {
	*File
	anchors map[string]ast.Node
	values  int
}

// entry is one "name: value" of a mapping.
type entry struct {
	name  string
	line  int
	value ast.Node
}

// decode reads node into v. A null leaves v as it is.
func (d *decoder) decode(field string, node ast.Node, v reflect.Value) error {
	node, err := d.resolve(node)
	if err != nil {
		return d.At(field, err)
	}
	if node.Type() == ast.NullType {
		if node.GetToken().Type != token.ImplicitNullType {
			d.nulls = append(d.nulls, field)
		}
		return nil
	}
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	switch {
	case isScalar(v):
		if err := decodeScalar(node, v); err != nil {
			return d.At(field, err)
		}
	case v.Kind() == reflect.Slice:
		err = d.decodeList(field, node, v)
	default:
		err = d.decodeMapping(field, node, v)
	}
	if validator, ok := v.Addr().Interface().(Validator); ok && err == nil {
		if err := validator.Validate(); err != nil {
			return d.At(field, err)
		}
	}
	return err
}

// resolve gives the node that an anchor or an alias stands for.
func (d *decoder) resolve(node ast.Node) (ast.Node, error) {
	if d.values++; d.values > MaxValues {
		return nil, fmt.Errorf("the file expands to more than the limit of %d values", MaxValues)
	}
	switch n := node.(type) {
	case *ast.AnchorNode:
		return n.Value, nil
	case *ast.AliasNode:
		name := n.Value.GetToken().Value
		if d.anchors[name] == nil {
			return nil, fmt.Errorf("*%s names no anchor: put quotes around text that starts with *", name)
		}
		return d.anchors[name], nil
	case *ast.TagNode:
		return nil, errors.New("YAML tags are not supported: put quotes around text that starts with an exclamation mark")
	}
	return node, nil
}

// decodeList also takes a lone value as a list of one.
func (d *decoder) decodeList(field string, node ast.Node, v reflect.Value) error {
	items := []ast.Node{node}
	if list, ok := node.(*ast.SequenceNode); ok {
		items = list.Values
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		name := fmt.Sprintf("%s[%d]", field, i)
		d.lines[name] = lineOf(item)
		if item.Type() == ast.NullType {
			return d.At(name, errors.New("this item is empty"))
		}
		if err := d.decode(name, item, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeMapping(field string, node ast.Node, v reflect.Value) error {
	entries, err := d.entries(node, 0)
	if err != nil {
		return d.At(field, err)
	}
	if v.Kind() == reflect.Struct {
		return d.decodeStruct(field, entries, v)
	}
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, e := range entries {
		name := d.locate(field, e.name, e.line)
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := parseScalar(e.name, key); err != nil {
			return d.At(name, err)
		}
		if err := d.decode(name, e.value, value); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

func (d *decoder) decodeStruct(field string, entries []entry, v reflect.Value) error {
	fields := fieldsOf(v)
	seen := map[string]bool{}
	for _, e := range entries {
		key := strings.ReplaceAll(strings.ToLower(e.name), "-", "_")
		name := d.locate(field, key, e.line)
		target, known := fields[key]
		switch {
		case !known:
			return d.At(name, fmt.Errorf("unknown field: use one of %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", ")))
		case seen[key]:
			return d.At(name, errors.New("this field is given twice"))
		}
		seen[key] = true
		if err := d.decode(name, e.value, target.value); err != nil {
			return err
		}
		if err := checkChoice(target.value, target.enum); err != nil {
			return d.At(name, err)
		}
	}
	return nil
}

// locate records the line of a field, and returns its full name.
func (d *decoder) locate(parent, key string, line int) string {
	name := strings.TrimPrefix(parent+"."+key, ".")
	d.lines[name] = line
	return name
}

// entries lists a mapping's own entries, and then those that it merges with "<<" and does not override.
func (d *decoder) entries(node ast.Node, depth int) ([]entry, error) {
	mapping, ok := node.(*ast.MappingNode)
	if !ok {
		return nil, errors.New(`expected fields, each written "name: value"`)
	}
	var own, merged []entry
	for _, pair := range mapping.Values {
		if !pair.Key.IsMergeKey() {
			own = append(own, entry{name: pair.Key.GetToken().Value, line: lineOf(pair.Key), value: pair.Value})
			continue
		}
		if depth == maxMergeDepth {
			return nil, fmt.Errorf("merges are nested deeper than the limit of %d", maxMergeDepth)
		}
		base, err := d.resolve(pair.Value)
		if err == nil {
			merged, err = d.entries(base, depth+1)
		}
		if err != nil {
			return nil, err
		}
	}
	overridden := map[string]bool{}
	for _, e := range own {
		overridden[e.name] = true
	}
	return append(own, slices.DeleteFunc(merged, func(e entry) bool { return overridden[e.name] })...), nil
}

type structField struct {
	value reflect.Value
	enum  string
}

// fieldsOf returns a struct's tagged fields by name, with those of the structs it embeds.
func fieldsOf(v reflect.Value) map[string]structField {
	fields := map[string]structField{}
	for _, f := range reflect.VisibleFields(v.Type()) {
		name, _, _ := strings.Cut(cmp.Or(f.Tag.Get("yaml"), f.Tag.Get("json")), ",")
		if name != "" && name != "-" {
			fields[name] = structField{v.FieldByIndex(f.Index), f.Tag.Get("enum")}
		}
	}
	return fields
}
