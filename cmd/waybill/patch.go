package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/text/units"
)

// patch is the settings that were given as flags, as a JSON merge patch. The server alone knows
// the defaults, so a flag that is not given adds nothing.
type patch map[string]any

// set puts value at a path such as retry.max.
func (p patch) set(path string, value any) {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		p[name] = value
		return
	}
	child, ok := p[name].(patch)
	if !ok {
		child = patch{}
		p[name] = child
	}
	child.set(rest, value)
}

// decodeInto fills in a client.Topic, Subscription or Source.
func (p patch) decodeInto(settings any) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, settings)
}

// settingFlag is a flag that sets the field at path. Its usage names its kind of value in backquotes.
type settingFlag struct {
	name, path string
	parse      func(string) (any, error)
	usage      string
}

func (p patch) addFlags(cmd *cobra.Command, flags []settingFlag) {
	cmd.Flags().SortFlags = false
	for _, flag := range flags {
		cmd.Flags().Func(flag.name, flag.usage, func(text string) error {
			value, err := flag.parse(text)
			p.set(flag.path, value)
			return err
		})
	}
}

// addSwitch adds a flag that needs no value, and sets a field to true or false.
func (p patch) addSwitch(cmd *cobra.Command, name, path, usage string) {
	cmd.Flags().BoolFunc(name, usage, func(text string) error {
		on, err := strconv.ParseBool(text)
		p.set(path, on)
		return err
	})
}

// addResetFlag is for an update.
func (p patch) addResetFlag(cmd *cobra.Command, example string) {
	cmd.Flags().Func("reset", "put a `field` back to its default, such as "+example+" (repeatable)", func(path string) error {
		p.set(strings.ReplaceAll(path, "-", "_"), nil)
		return nil
	})
}

func asText(text string) (any, error)     { return text, nil }
func asWord(text string) (any, error)     { return strings.ToLower(text), nil }
func asDuration(text string) (any, error) { return client.ParseDuration(text) }

func asList(text string) (any, error) {
	return strings.Fields(strings.ReplaceAll(text, ",", " ")), nil
}

func asCount(text string) (any, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("write a whole number, such as 4")
	}
	return n, nil
}

func asRate(text string) (any, error) {
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return nil, errors.New("write a number, such as 50 or 0.5")
	}
	return rate, nil
}

func asSize(text string) (any, error) {
	var size units.Size
	err := size.UnmarshalText([]byte(text))
	return int64(size), err
}

// fieldsOf is settings as generic JSON, in which numbers keep their digits.
func fieldsOf(settings any) (fields map[string]any, err error) {
	text, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&fields)
	return fields, err
}

// printSettings lists every setting of a topic, subscription or source, by its path in the API,
// and leaves out the named fields.
func (o *output) printSettings(settings any, omitted ...string) {
	fields, err := fieldsOf(settings)
	o.err = errors.Join(o.err, err)

	rows := o.table()
	rows.row("name", fields["name"])
	for _, name := range append(omitted, "name") {
		delete(fields, name)
	}
	fieldRows(rows, "", fields)
}

func fieldRows(t *table, path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			fieldRows(t, strings.TrimPrefix(path+"."+name, "."), v[name])
		}
	case []any:
		for i, item := range v {
			fieldRows(t, fmt.Sprintf("%s[%d]", path, i), item)
		}
	default:
		t.row(path, v)
	}
}
