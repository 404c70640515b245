package wire

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"iter"
	"math"
	"strconv"
	"time"
)

// The tags of values, other than those of the several integers and floats.
const (
	TagBool      = 't'
	TagDecimal   = 'D'
	TagString    = 'S'
	TagBytes     = 'x'
	TagArray     = 'A'
	TagTimestamp = 'T'
	TagTable     = 'F'
	TagVoid      = 'V'
)

// Value is a field's value: its tag, and its bytes without any length before them.
type Value struct {
	Tag  byte
	Data []byte
}

// Int makes a 64-bit integer, the one width that every client reads alike.
func Int(n int64) Value { return Value{'l', binary.BigEndian.AppendUint64(nil, uint64(n))} }

// Float makes a 64-bit float.
func Float(f float64) Value { return Value{'d', Int(int64(math.Float64bits(f))).Data} }

// Timestamp makes a time from Unix seconds.
func Timestamp(seconds int64) Value { return Value{TagTimestamp, Int(seconds).Data} }

// String makes a long string.
func String(s string) Value { return Value{TagString, []byte(s)} }

// Nested makes a value of a table.
func Nested(t Table) Value { return Value{TagTable, t} }

// Bool makes a boolean.
func Bool(b bool) Value {
	if b {
		return Value{TagBool, []byte{1}}
	}
	return Value{TagBool, []byte{0}}
}

// Array makes an array.
func Array(items ...Value) Value {
	array := Value{Tag: TagArray}
	for _, item := range items {
		array.Data = appendValue(array.Data, item)
	}
	return array
}

// Int returns an integer of any width.
func (v Value) Int() (n int64, ok bool) {
	switch v.Tag {
	case 'B', 'u', 'i':
		return int64(bigEndian(v.Data)), true
	case 'b', 's', 'I', 'l':
		unused := 64 - 8*len(v.Data)
		return int64(bigEndian(v.Data)) << unused >> unused, true
	}
	return 0, false
}

// IsTrue reports whether the value is the boolean true.
func (v Value) IsTrue() bool { return v.Tag == TagBool && v.Data[0] != 0 }

// Time reads a timestamp.
func (v Value) Time() time.Time { return time.Unix(int64(bigEndian(v.Data)), 0).UTC() }

// Table returns a nested table, or an empty one if the value is something else.
func (v Value) Table() Table {
	if v.Tag != TagTable {
		return nil
	}
	return v.Data
}

// Items yields an array's values, or nothing if the value is something else.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for d := Decode(v.Data); v.Tag == TagArray && len(d.rest) > 0; {
			if !yield(d.value()) {
				return
			}
		}
	}
}

var kinds = [256]string{
	TagString: "string", TagBytes: "string", TagBool: "bool", 'f': "float", 'd': "float", TagDecimal: "decimal",
	TagTimestamp: "timestamp", TagArray: "array", TagTable: "table", TagVoid: "void",
}

// Kind names the value's type, making no difference between widths.
func (v Value) Kind() string { return cmp.Or(kinds[v.Tag], "int") }

// Text is the value as other protocols show it: a string's own bytes, a time in RFC 3339, nil for
// void, and JSON for the rest.
func (v Value) Text() []byte {
	switch v.Tag {
	case TagString, TagBytes:
		return v.Data
	case TagVoid:
		return nil
	case TagBool:
		return strconv.AppendBool(nil, v.IsTrue())
	case 'f':
		return strconv.AppendFloat(nil, float64(math.Float32frombits(uint32(bigEndian(v.Data)))), 'g', -1, 32)
	case 'd':
		return strconv.AppendFloat(nil, math.Float64frombits(bigEndian(v.Data)), 'g', -1, 64)
	case TagDecimal:
		scale := int(v.Data[0])
		return strconv.AppendFloat(nil, float64(int32(bigEndian(v.Data[1:])))/math.Pow10(scale), 'f', scale, 64)
	case TagTimestamp:
		return v.Time().AppendFormat(nil, time.RFC3339)
	case TagArray, TagTable:
		text, _ := json.Marshal(v.plain()) // plain holds nothing that can fail
		return text
	}
	n, _ := v.Int()
	return strconv.AppendInt(nil, n, 10)
}

// plain converts a value for JSON. Tables become maps, so equal tables give equal text in any order.
func (v Value) plain() any {
	switch v.Tag {
	case TagVoid:
		return nil
	case TagArray:
		items := []any{}
		for item := range v.Items() {
			items = append(items, item.plain())
		}
		return items
	case TagTable:
		fields := map[string]any{}
		for name, field := range v.Table().All() {
			fields[string(name)] = field.plain()
		}
		return fields
	}
	text := v.Text()
	if v.Kind() == "string" || !json.Valid(text) {
		return string(text)
	}
	return json.RawMessage(text)
}
