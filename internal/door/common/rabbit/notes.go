package rabbit

import (
	"maps"
	"strconv"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/protocol/amqp/wire"
)

// A declaration is kept in the Notes of what it made, because the settings that it led to can be
// changed afterwards by a policy or through other doors. These names are stored.
const (
	// notePrefix and an argument's name hold the text of a value that must be repeated.
	notePrefix = "amqp."
	// noteOtherArguments holds the rest of the arguments, as a JSON object.
	noteOtherArguments = notePrefix + "arguments"
	// noteDeclared marks a topic that was declared as an exchange.
	noteDeclared = notePrefix + "declared"
	// notePolicy names the policy in effect. policyPrefix and an argument's name hold the text of its values.
	notePolicy   = notePrefix + "policy"
	policyPrefix = notePolicy + "."
)

// notes records the given arguments.
func (known arguments[T]) notes(given wire.Table) map[string]string {
	notes := map[string]string{}
	for _, a := range known {
		if v, ok := lookUp(given, a.name); ok && !a.addition {
			notes[notePrefix+a.name] = string(v.Text())
		}
	}
	others := given.Without(func(name string) bool {
		_, noted := notes[notePrefix+name]
		return noted
	})
	if len(others) > 0 {
		notes[noteOtherArguments] = string(wire.Nested(others).Text())
	}
	return notes
}

// noted gives back the values that are noted under a prefix.
func (known arguments[T]) noted(notes map[string]string, prefix string) (table wire.Table) {
	for _, a := range known {
		if text, ok := notes[prefix+a.name]; ok {
			table = table.With(a.name, a.valueOf(text))
		}
	}
	return table
}

// valueOf tells a value's type by what the argument accepts, since a note has only its text.
func (a argument[T]) valueOf(text string) wire.Value {
	guess := wire.Bool(text == "true")
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		guess = wire.Int(n)
	}
	if string(guess.Text()) == text && a.apply(new(T), guess) == nil {
		return guess
	}
	return wire.String(text)
}

// declared gives the arguments of the first declaration.
func (known arguments[T]) declared(notes map[string]string) map[string]any {
	fields := fieldsIn([]byte(notes[noteOtherArguments]))
	maps.Copy(fields, FieldsOf(known.noted(notes, notePrefix)))
	return fields
}

// updateAdditions makes declared arguments true of the settings, and keeps the spelling of those that are.
func (known arguments[T]) updateAdditions(declared map[string]any, settings T) {
	for _, a := range known.additions() {
		current, asDeclared := a.current(&settings), settings
		if v, err := valueOf(declared[a.name]); err == nil && a.apply(&asDeclared, v) == nil && a.current(&asDeclared) == current {
			continue
		}
		if declared[a.name] = current; current == nil {
			delete(declared, a.name)
		}
	}
}

func unlessZero[V comparable](value V) any {
	var zero V
	if value == zero {
		return nil
	}
	return value
}

func shownDuration(d time.Duration) any {
	if d == catalog.Forever {
		return "forever"
	}
	return unlessZero(d.Milliseconds())
}
