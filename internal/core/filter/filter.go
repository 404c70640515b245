// Package filter is what routing asks of a binding's filter, whatever its language.
package filter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"

	"github.com/tidwall/gjson"

	"waybill/internal/event"
)

// MaxBodyBytes bounds the bodies that are parsed, since a parsed one takes many times its size.
const MaxBodyBytes = 1 << 20

// Filter is compiled, and is run by many goroutines at once.
type Filter interface {
	// Match says whether the event passes. One on which it fails does not. Failures are counted by
	// their text and shown to viewers, so that must be short and quote nothing of the event.
	Match(*Input) (bool, error)
}

// Constant gives every event the same answer.
type Constant struct {
	Passes  bool
	Failure error
}

// Match ignores the event.
func (c Constant) Match(*Input) (bool, error) { return c.Passes, c.Failure }

// Both passes the events that pass First and then Second.
type Both struct{ First, Second Filter }

// Match runs Second only if it has to.
func (b Both) Match(in *Input) (bool, error) {
	if passes, err := b.First.Match(in); !passes || err != nil {
		return false, err
	}
	return b.Second.Match(in)
}

// Input is one event, as all the filters that are run on it share it.
type Input struct {
	Event *event.Event

	checked, parsed   bool
	body              any
	badBody, unparsed error
}

// Why a body cannot be read.
var (
	ErrBodyTooLarge = errors.New("the body is over 1 MiB")
	ErrBodyNotJSON  = errors.New("the body is not JSON")
)

// maxJSONDepth is encoding/json's limit.
const maxJSONDepth = 10_000

// JSON returns the body if it is JSON, which it checks the first time that it is asked. It builds nothing.
func (in *Input) JSON() ([]byte, error) {
	text := bytes.TrimPrefix(in.Event.Body, []byte("\uFEFF"))
	if !in.checked {
		in.checked = true
		if len(in.Event.Body) > MaxBodyBytes {
			in.badBody = ErrBodyTooLarge
		} else if !isJSON(text) {
			in.badBody = ErrBodyNotJSON
		}
	}
	return bytes.TrimSpace(text), in.badBody
}

func isJSON(text []byte) bool {
	// gjson is several times as fast, but its stack grows with the nesting.
	if len(text) > maxJSONDepth && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxJSONDepth {
		return json.Valid(text)
	}
	return gjson.ValidBytes(text)
}

// Body parses the body the first time that it is asked for, as encoding/json does into an any.
// The result must not be changed.
func (in *Input) Body() (any, error) {
	text, err := in.JSON()
	if err == nil && !in.parsed {
		in.parsed = true
		// Valid JSON can still hold a number that no float64 can.
		if json.Unmarshal(text, &in.body) != nil {
			in.body, in.unparsed = nil, ErrBodyNotJSON
		}
	}
	return in.body, cmp.Or(err, in.unparsed)
}
