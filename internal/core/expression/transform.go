package expression

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"waybill/internal/core/filter"
	"waybill/internal/event"
)

// MaxResultBytes bounds what a transform gives.
const MaxResultBytes = 1 << 20

var (
	errResultTooLarge = errors.New("the result is over 1 MiB")
	errResultNotJSON  = errors.New("the result holds a value that JSON has no form for")
)

// Transform makes the body to send from an event.
type Transform struct{ program *program }

// CompileTransform takes an expression of any type.
func CompileTransform(source string) (Transform, error) {
	p, err := compile(source)
	return Transform{p}, err
}

// Apply gives a string as it is and anything else as JSON, within TransformCost. The body is never
// nil, which would make a tombstone. An error quotes nothing of the event.
func (t Transform) Apply(e *event.Event) (body []byte, isText bool, _ error) {
	out := bytes.NewBuffer([]byte{})
	err := t.program.run(&filter.Input{Event: e}, TransformCost, func(result ref.Val) error {
		var text types.String
		if text, isText = result.(types.String); isText {
			return write(out, string(text))
		}
		return writeJSON(out, result)
	})
	if err != nil {
		return nil, false, err
	}
	return out.Bytes(), isText, nil
}

func write(out *bytes.Buffer, text string) error {
	if out.Len()+len(text) > MaxResultBytes {
		return errResultTooLarge
	}
	out.WriteString(text)
	return nil
}

// writeJSON copies the parts of the body as they were published, so their numbers keep every digit.
func writeJSON(out *bytes.Buffer, value ref.Val) error {
	switch v := value.(type) {
	case *jsonObject:
		return write(out, v.text)
	case *jsonArray:
		return write(out, v.text)
	case traits.Mapper:
		return writeObject(out, v)
	case traits.Lister:
		out.WriteByte('[')
		for i := range v.Size().(types.Int) {
			if i > 0 {
				out.WriteByte(',')
			}
			if err := writeJSON(out, v.Get(i)); err != nil {
				return err
			}
		}
		return write(out, "]")
	case types.Null:
		return write(out, "null")
	case types.Timestamp, types.Duration:
		return writeJSON(out, v.ConvertToType(types.StringType))
	case types.Bool, types.Int, types.Uint, types.Double, types.String, types.Bytes:
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		if encoder.Encode(v.Value()) == nil {
			out.Truncate(out.Len() - len("\n"))
			return write(out, "")
		}
	}
	return errResultNotJSON
}

// writeObject sorts the names, so that every attempt sends the same bytes.
func writeObject(out *bytes.Buffer, pairs traits.Mapper) error {
	members := map[types.String]ref.Val{}
	for keys := pairs.Iterator(); keys.HasNext() == types.True; {
		key := keys.Next()
		name, ok := key.ConvertToType(types.StringType).(types.String)
		if !ok || members[name] != nil {
			return errResultNotJSON
		}
		members[name] = pairs.Get(key)
	}
	out.WriteByte('{')
	for i, name := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			out.WriteByte(',')
		}
		if err := writeJSON(out, name); err != nil {
			return err
		}
		out.WriteByte(':')
		if err := writeJSON(out, members[name]); err != nil {
			return err
		}
	}
	return write(out, "}")
}
