// Package filter is what routing asks of a binding's filter, whatever its language.
package filter

import (
	"bytes"
	"encoding/json"
	"errors"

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

// Input is one event, as all the filters that are run on it share it.
type Input struct {
	Event *event.Event

	parsed  bool
	body    any
	badBody error
}

// Why a body cannot be read.
var (
	ErrBodyTooLarge = errors.New("the body is over 1 MiB")
	ErrBodyNotJSON  = errors.New("the body is not JSON")
)

// Body parses the body the first time that it is asked for, as encoding/json does into an any.
// The result must not be changed.
func (in *Input) Body() (any, error) {
	if !in.parsed {
		in.parsed = true
		if len(in.Event.Body) > MaxBodyBytes {
			in.badBody = ErrBodyTooLarge
		} else if json.Unmarshal(bytes.TrimPrefix(in.Event.Body, []byte("\uFEFF")), &in.body) != nil {
			in.body, in.badBody = nil, ErrBodyNotJSON
		}
	}
	return in.body, in.badBody
}
