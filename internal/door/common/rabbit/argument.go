package rabbit

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"waybill/internal/protocol/amqp/wire"
)

// argument is an x-argument of a declaration, which sets something in a T.
type argument[T any] struct {
	name string
	// only lists the queue types that take it; nil is all.
	only []string
	// An addition is Waybill's own. A repeated declaration may change it or leave it out, so that
	// it can be added to a queue that holds messages. Any other argument must be repeated as it was.
	addition bool
	// refusesVoid takes a void value as a wrong one, and not as none.
	refusesVoid bool
	apply       func(*T, wire.Value) error
	// current gives an addition's value from the settings, or nil if they are as without it.
	current func(*T) any
}

// arguments is a set of known arguments. Unknown ones are ignored, as RabbitMQ ignores them.
type arguments[T any] []argument[T]

// apply sets target from the given values.
func (known arguments[T]) apply(target *T, given wire.Table, r Resource) error {
	for _, a := range known {
		if v, ok := lookUp(given, a.name); ok || a.refusesVoid && v.Tag == wire.TagVoid {
			if err := a.apply(target, v); err != nil {
				return PreconditionFailed.Because("invalid arg '%s' for %v: %v", a.name, r, err)
			}
		}
	}
	return nil
}

// lookUp takes void, which clients send for a setting that is null, as absent.
func lookUp(given wire.Table, name string) (wire.Value, bool) {
	v, ok := given.Get(name)
	return v, ok && v.Tag != wire.TagVoid
}

// forQueueType keeps the arguments that a type of queue takes, and refuses any other that is given.
func (known arguments[T]) forQueueType(queueType string, given wire.Table, r Resource) (taken arguments[T], err error) {
	for _, a := range known {
		if a.only == nil || slices.Contains(a.only, queueType) {
			taken = append(taken, a)
		} else if _, ok := lookUp(given, a.name); ok {
			return nil, PreconditionFailed.Because("invalid arg '%s' for %v of queue type %s", a.name, r, queueType)
		}
	}
	return taken, nil
}

func (known arguments[T]) additions() arguments[T] {
	return slices.DeleteFunc(slices.Clone(known), func(a argument[T]) bool { return !a.addition })
}

func (known arguments[T]) has(name string) bool {
	return slices.ContainsFunc(known, func(a argument[T]) bool { return a.name == name })
}

func (known arguments[T]) attributes(received, current map[string]string) []attribute {
	show := func(notes map[string]string, name string) string {
		if text, ok := notes[notePrefix+name]; ok {
			return quote(text)
		}
		return "none"
	}
	attributes := make([]attribute, len(known))
	for i, a := range known {
		attributes[i] = attribute{a.name, show(received, a.name), show(current, a.name)}
	}
	return attributes
}

// typed makes an argument's apply from a way to read its value and a way to use it.
func typed[T, V any](read func(wire.Value) (V, error), set func(*T, V)) func(*T, wire.Value) error {
	return func(target *T, v wire.Value) error {
		value, err := read(v)
		if err == nil {
			set(target, value)
		}
		return err
	}
}

// checked makes the apply of an argument that only tunes RabbitMQ's storage.
func checked[T, V any](read func(wire.Value) (V, error)) func(*T, wire.Value) error {
	return typed(read, func(*T, V) {})
}

func wrongKind(want string, v wire.Value) error {
	return fmt.Errorf("expected %s, got %s", want, v.Kind())
}

func integerIn(least, most int64) func(wire.Value) (int64, error) {
	return func(v wire.Value) (int64, error) {
		n, ok := v.Int()
		switch {
		case !ok:
			return 0, wrongKind("an integer", v)
		case n < least:
			return 0, fmt.Errorf("%d is below %d", n, least)
		case n > most:
			return 0, fmt.Errorf("%d is above %d", n, most)
		}
		return n, nil
	}
}

var nonNegative = integerIn(0, math.MaxInt64)

// maxMilliseconds is ten years, RabbitMQ's bound on every TTL.
const maxMilliseconds = 315_360_000_000

func millisecondsFrom(least int64) func(wire.Value) (time.Duration, error) {
	return func(v wire.Value) (time.Duration, error) {
		n, err := integerIn(least, maxMilliseconds)(v)
		return time.Duration(n) * time.Millisecond, err
	}
}

func boolean(v wire.Value) (bool, error) {
	if v.Tag != wire.TagBool {
		return false, wrongKind("a boolean", v)
	}
	return v.IsTrue(), nil
}

func shortText(v wire.Value) (string, error) {
	if v.Kind() != "string" {
		return "", wrongKind("a string", v)
	}
	if len(v.Data) > wire.MaxShortBytes || !utf8.Valid(v.Data) {
		return "", errors.New("expected at most 255 bytes of UTF-8")
	}
	return string(v.Data), nil
}

func oneOf[V any](choices map[string]V) func(wire.Value) (V, error) {
	return func(v wire.Value) (V, error) {
		choice, ok := choices[string(v.Data)]
		if !ok || v.Kind() != "string" {
			return choice, fmt.Errorf("'%s' is not one of %s", v.Text(), strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		return choice, nil
	}
}

const day = 24 * time.Hour

// intervalUnits are RabbitMQ's, and "d" as Waybill writes days.
var intervalUnits = map[string]time.Duration{
	"Y": 365 * day, "M": 30 * day, "D": day, "d": day, "h": time.Hour, "m": time.Minute, "s": time.Second, "ms": time.Millisecond,
}

// interval reads a number and a unit, such as 7D.
func interval(v wire.Value) (time.Duration, error) {
	text, err := shortText(v)
	if err != nil {
		return 0, err
	}
	suffix := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(text, suffix), 10, 64)
	unit, known := intervalUnits[suffix]
	if err != nil || !known || n > int64(math.MaxInt64/unit) {
		return 0, fmt.Errorf("'%s' is not an interval such as 30s, 5m, 12h or 7D", text)
	}
	return time.Duration(n) * unit, nil
}

// duration reads milliseconds, as a number or as its digits, or an interval.
func duration(v wire.Value) (time.Duration, error) {
	if n, err := strconv.ParseInt(string(v.Text()), 10, 64); err == nil {
		return millisecondsFrom(0)(wire.Int(n))
	}
	return interval(v)
}
