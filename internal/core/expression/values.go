package expression

import (
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/tidwall/gjson"
)

// This file shows an event to CEL without building a map of its headers or a tree of its body.

// maxScannedBytes is the size up to which reading an object again is cheaper than indexing it.
const maxScannedBytes = 4 << 10

// valueOf keeps a whole number as an int, so that an id of 64 bits loses no digit.
func (e *evaluation) valueOf(item gjson.Result) ref.Val {
	switch item.Type {
	case gjson.String:
		return types.String(item.Str)
	case gjson.True, gjson.False:
		return types.Bool(item.Type == gjson.True)
	case gjson.Number:
		if whole, err := strconv.ParseInt(item.Raw, 10, 64); err == nil {
			return types.Int(whole)
		}
		return types.Double(item.Num)
	case gjson.JSON:
		if item.IsArray() {
			return &jsonArray{of: e, text: item.Raw}
		}
		object := &jsonObject{of: e, text: item.Raw}
		object.source = object
		return object
	}
	return types.NullValue
}

// lazyMap is a CEL map that asks its source for single entries, and lists them all only if it must.
type lazyMap struct {
	source interface {
		lookUp(name string) (ref.Val, bool)
		list() []string
	}
}

func (m *lazyMap) Find(key ref.Val) (ref.Val, bool) {
	if name, ok := key.(types.String); ok {
		return m.source.lookUp(string(name))
	}
	return nil, false
}

func (m *lazyMap) Get(key ref.Val) ref.Val {
	if value, found := m.Find(key); found {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (m *lazyMap) Contains(key ref.Val) ref.Val {
	_, found := m.Find(key)
	return types.Bool(found)
}

func (m *lazyMap) Iterator() traits.Iterator {
	return types.NewStringList(types.DefaultTypeAdapter, m.source.list()).Iterator()
}

func (m *lazyMap) Equal(other ref.Val) ref.Val {
	pairs, ok := other.(traits.Mapper)
	if !ok || pairs.Size() != m.Size() {
		return types.False
	}
	for _, name := range m.source.list() {
		mine, _ := m.source.lookUp(name)
		if theirs, found := pairs.Find(types.String(name)); !found || types.Equal(mine, theirs) != types.True {
			return types.False
		}
	}
	return types.True
}

func (m *lazyMap) Size() ref.Val                             { return types.Int(len(m.source.list())) }
func (m *lazyMap) Type() ref.Type                            { return types.MapType }
func (m *lazyMap) Value() any                                { return m }
func (m *lazyMap) ConvertToType(to ref.Type) ref.Val         { return convert(m, to) }
func (m *lazyMap) ConvertToNative(reflect.Type) (any, error) { return nil, errOther }

func convert(value ref.Val, to ref.Type) ref.Val {
	if to == types.TypeType {
		return value.Type().(ref.Val)
	}
	return types.NoSuchOverloadErr()
}

// headerMap follows Event.Header: the last of a name counts, in any letter case if it came over HTTP.
type headerMap struct {
	lazyMap
	of    *evaluation
	names []string
}

func (h *headerMap) lookUp(name string) (ref.Val, bool) {
	h.of.charge(len(h.of.in.Event.Headers) / 4)
	if value, found := h.of.in.Event.Header(name); found {
		return types.String(view(value)), true
	}
	return nil, false
}

func (h *headerMap) list() []string {
	if ev := h.of.in.Event; h.names == nil {
		seen := map[string]bool{}
		for _, header := range ev.Headers {
			h.of.charge(2 + len(header.Name)/textBytesPerUnit)
			name := header.Name
			if ev.CaselessHeaders {
				name = strings.ToLower(name)
			}
			if !seen[name] {
				seen[name], h.names = true, append(h.names, header.Name)
			}
		}
	}
	return h.names
}

// jsonObject is valid JSON. The last of a repeated name counts, as it will for most receivers.
type jsonObject struct {
	lazyMap
	of   *evaluation
	text string

	names   []string
	members map[string]ref.Val
}

func (o *jsonObject) lookUp(name string) (ref.Val, bool) {
	if o.members != nil || len(o.text) > maxScannedBytes {
		o.list()
		value, found := o.members[name]
		return value, found
	}
	var last gjson.Result
	members := 0
	gjson.Parse(o.text).ForEach(func(key, value gjson.Result) bool {
		if members++; key.Str == name {
			last = value
		}
		return true
	})
	if o.of.charge(members + len(o.text)/scannedBytesPerUnit); !last.Exists() {
		return nil, false
	}
	return o.of.valueOf(last), true
}

func (o *jsonObject) list() []string {
	if o.members == nil {
		o.of.charge(len(o.text) / scannedBytesPerUnit)
		o.members = map[string]ref.Val{}
		gjson.Parse(o.text).ForEach(func(key, value gjson.Result) bool {
			if o.of.charge(2); o.members[key.Str] == nil {
				o.names = append(o.names, key.Str)
			}
			o.members[key.Str] = o.of.valueOf(value)
			return true
		})
	}
	return o.names
}

// jsonArray is valid JSON, which is split into its items when one is first needed.
type jsonArray struct {
	of    *evaluation
	text  string
	split traits.Lister
}

func (a *jsonArray) items() traits.Lister {
	if a.split == nil {
		a.of.charge(len(a.text) / scannedBytesPerUnit)
		var items []ref.Val
		gjson.Parse(a.text).ForEach(func(_, item gjson.Result) bool {
			a.of.charge(1)
			items = append(items, a.of.valueOf(item))
			return true
		})
		a.split = types.NewRefValList(a.of.adapter, items)
	}
	return a.split
}

func (a *jsonArray) Add(other ref.Val) ref.Val                 { return a.items().Add(other) }
func (a *jsonArray) Contains(item ref.Val) ref.Val             { return a.items().Contains(item) }
func (a *jsonArray) Get(index ref.Val) ref.Val                 { return a.items().Get(index) }
func (a *jsonArray) Equal(other ref.Val) ref.Val               { return a.items().Equal(other) }
func (a *jsonArray) Iterator() traits.Iterator                 { return a.items().Iterator() }
func (a *jsonArray) Size() ref.Val                             { return a.items().Size() }
func (a *jsonArray) Type() ref.Type                            { return types.ListType }
func (a *jsonArray) Value() any                                { return a }
func (a *jsonArray) ConvertToType(to ref.Type) ref.Val         { return convert(a, to) }
func (a *jsonArray) ConvertToNative(reflect.Type) (any, error) { return nil, errOther }
