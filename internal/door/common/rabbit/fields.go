package rabbit

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"

	"waybill/internal/protocol/amqp/wire"
)

// decodeJSON is json.Unmarshal that keeps every digit of a large integer.
func decodeJSON(text []byte, into any) error {
	if !json.Valid(text) {
		return json.Unmarshal(text, into) // which says where
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// FieldsOf gives a table as JSON would have it. It is never nil.
func FieldsOf(table wire.Table) map[string]any { return fieldsIn(wire.Nested(table).Text()) }

// fieldsIn gives no fields for text that is not a JSON object.
func fieldsIn(text []byte) map[string]any {
	var fields map[string]any
	if decodeJSON(text, &fields) != nil || fields == nil {
		return map[string]any{}
	}
	return fields
}

// TableOf makes a field table of a decoded JSON object.
func TableOf(fields map[string]any) (table wire.Table, err error) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		v, err := valueOf(fields[name])
		if err != nil {
			return nil, err
		}
		if len(name) > wire.MaxShortBytes {
			return nil, PreconditionFailed.Because("an argument's name is longer than %d bytes", wire.MaxShortBytes)
		}
		table = table.With(name, v)
	}
	if table, err = wire.ParseTable(table); err != nil {
		return nil, PreconditionFailed.Because("%v", err)
	}
	return table, nil
}

func valueOf(decoded any) (wire.Value, error) {
	switch v := decoded.(type) {
	case string:
		return wire.String(v), nil
	case bool:
		return wire.Bool(v), nil
	case int:
		return wire.Int(int64(v)), nil
	case int64:
		return wire.Int(v), nil
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return wire.Int(n), nil
		}
		f, err := v.Float64()
		if err != nil {
			return wire.Value{}, PreconditionFailed.Because("the number %.40s is out of range", v)
		}
		return valueOf(f)
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < math.MaxInt64 {
			return wire.Int(int64(v)), nil
		}
		return wire.Float(v), nil
	case map[string]any:
		table, err := TableOf(v)
		return wire.Nested(table), err
	case []any:
		items := make([]wire.Value, len(v))
		for i := range v {
			var err error
			if items[i], err = valueOf(v[i]); err != nil {
				return wire.Value{}, err
			}
		}
		return wire.Array(items...), nil
	}
	return wire.Value{Tag: wire.TagVoid}, nil
}
