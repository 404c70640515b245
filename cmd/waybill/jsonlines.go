package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// maxLineBytes has room for the largest event with every byte written as a six-byte escape.
const maxLineBytes = 6 * (event.MaxBodyBytes + 2*event.MaxMetadataBytes)

// lineFormat says how a line of JSON becomes an event.
type lineFormat struct {
	// base holds what the flags give to every event.
	base client.Event
	// These name fields of the line, with dots between levels.
	keyField, typeField, dedupField string
	// envelopes means that a line is a whole event, not a body.
	envelopes bool
}

// lineEvent is an event and the number of the line it came from.
type lineEvent struct {
	client.Event
	number int
	bytes  int
}

// events yields an event for each line that is not blank. An error is the last thing yielded.
func (f *lineFormat) events(name string, r io.Reader) iter.Seq2[lineEvent, error] {
	return func(yield func(lineEvent, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, maxLineBytes)
		number := 1
		for ; lines.Scan(); number++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			e := lineEvent{number: number}
			var err error
			if e.Event, err = f.parse(lines.Bytes()); err == nil {
				e.bytes, err = measure(&e.Event)
			}
			if err != nil {
				err = fmt.Errorf("%s:%d: %w", name, number, err)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(lineEvent{}, fmt.Errorf("%s:%d: the line is longer than the limit of %d bytes", name, number, maxLineBytes))
		} else if err != nil {
			yield(lineEvent{}, fmt.Errorf("read %s: %w", name, err))
		}
	}
}

func (f *lineFormat) parse(line []byte) (e client.Event, err error) {
	if !utf8.Valid(line) {
		return e, errors.New("this line is not UTF-8: save the file as UTF-8")
	}
	if !json.Valid(line) {
		return e, fmt.Errorf("this line is not one whole JSON value, as JSON Lines needs: %w", json.Unmarshal(line, new(json.RawMessage)))
	}
	if f.envelopes {
		return parseEnvelope(line)
	}
	return f.parseBody(line)
}

// measure gives an event's size, and finds before anything is published what the server would refuse.
func measure(e *client.Event) (int, error) {
	stored := event.Event{Key: []byte(e.Key), Type: e.Type, Version: e.Version, ContentType: e.ContentType, DedupKey: e.DedupKey, Body: e.Body}
	for name, value := range e.Headers {
		stored.Headers = append(stored.Headers, event.Header{Name: name, Value: []byte(value)})
	}
	_, err := wire.Body(e.Body, e.Tombstone)
	return stored.Size(), cmp.Or(err, stored.CheckLimits())
}

func (f *lineFormat) parseBody(line []byte) (e client.Event, err error) {
	e = f.base
	e.Body, e.ContentType = bytes.Clone(line), cmp.Or(e.ContentType, "application/json")
	for _, pick := range []struct {
		path string
		into *string
	}{{f.keyField, &e.Key}, {f.typeField, &e.Type}, {f.dedupField, &e.DedupKey}} {
		if pick.path == "" {
			continue
		}
		if *pick.into, err = fieldText(line, pick.path); err != nil {
			return e, fmt.Errorf("field %q: %w", pick.path, err)
		}
	}
	return e, nil
}

// fieldText gives a string field's value, or a number's digits as they were written. A missing or
// empty one is an error, because an event with no key would silently lose its order.
func fieldText(object []byte, path string) (string, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil {
		return "", errors.New("what should hold it is not a JSON object")
	}
	value, found := lookUp(fields, path)
	if !found {
		first, rest, nested := strings.Cut(path, ".")
		if inner, found := lookUp(fields, first); found && nested {
			return fieldText(inner, rest)
		}
		return "", fmt.Errorf("missing; the fields are %s", shorten(strings.Join(slices.Sorted(maps.Keys(fields)), ", "), previewLength))
	}
	text := string(value)
	switch value[0] {
	case '{', '[':
		return "", errors.New("it must be a string or a number")
	case '"', 'n':
		if text = ""; json.Unmarshal(value, &text) != nil || text == "" {
			return "", errors.New("it is empty")
		}
	}
	return text, nil
}

// lookUp takes the exact name, or else the only one that differs in letter case.
func lookUp(fields map[string]json.RawMessage, name string) (value json.RawMessage, found bool) {
	if value, found = fields[name]; found {
		return value, true
	}
	matches := 0
	for other := range fields {
		if strings.EqualFold(other, name) {
			value, matches = fields[other], matches+1
		}
	}
	return value, matches == 1
}

// parseEnvelope reads an event of the HTTP API, and ignores what tail and export add to one.
func parseEnvelope(line []byte) (e client.Event, err error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(line, &fields) != nil {
		return e, errors.New("an envelope must be a JSON object")
	}
	if fields["body"] == nil && fields["body_base64"] == nil && string(fields["tombstone"]) != "true" {
		return e, errors.New("the envelope has neither body nor body_base64")
	}
	for _, added := range []string{"id", "topic", "partition", "offset", "time", "from_server", "record", "corrected"} {
		delete(fields, added)
	}
	if line, err = json.Marshal(fields); err != nil {
		return e, err
	}
	return e, json.Unmarshal(line, &e)
}
