package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
)

// tree is settings as the API's JSON has them, or a merge patch of them.
type tree = map[string]any

// control is how a setting is typed and shown.
type control int

const (
	asText control = iota
	asLines
	asWords
	asCount
	asRate
	asDuration
	asPoint
	asChoice
	asFlag
	asConditions
	// The rest are secret: no page holds their values. An address shows its host, and asRemoval has only its box.
	asSecret
	asSecretLines
	asAddress
	asRemoval
)

// setting is one line of a form.
type setting struct {
	// Path is its name in the API, such as retry.max, and in the form unless Name is set.
	Path, Name  string
	Label, Hint string
	Control     control
	Options     []option
	// Empty says what no value means, where there is no default to show.
	Empty string
	// Removal labels the box that removes a secret.
	Removal string
	// Part, if set, is an object that goes as a whole once all the settings that name it are empty.
	Part string
	// Routing, if set, is the only kind of topic for whose bindings it counts.
	Routing route.Kind
}

var flagOptions = []option{{"false", "No"}, {"true", "Yes"}}

func (s setting) Secret() bool { return s.Control >= asSecret }
func (s setting) Multiline() bool {
	return s.Control == asLines || s.Control == asSecretLines || s.Control == asConditions
}
func (s setting) Masked() bool  { return s.Control == asSecret }
func (s setting) OnlyBox() bool { return s.Control == asRemoval }

// steps splits a path, in which only the name of a push's header may hold a dot.
func steps(path string) []string {
	if strings.HasPrefix(path, pushHeaders) {
		return strings.SplitN(path, ".", 3)
	}
	return strings.Split(path, ".")
}

func valueAt(t tree, path string) (value any) {
	value = t
	for _, step := range steps(path) {
		object, _ := value.(tree)
		value = object[step]
	}
	return value
}

func setAt(t tree, path string, value any) {
	all := steps(path)
	for _, step := range all[:len(all)-1] {
		child, _ := t[step].(tree)
		if child == nil {
			child = tree{}
		}
		t[step], t = child, child
	}
	t[all[len(all)-1]] = value
}

// show is a value as text. Of a secret it says only that there is one.
func (s setting) show(value any) string {
	switch list, _ := value.([]any); {
	case value == nil && s.Control == asFlag:
		return "false"
	case value == nil:
		return ""
	case s.Control == asAddress:
		if u, err := url.Parse(fmt.Sprint(value)); err == nil && u.Host != "" {
			return u.Scheme + "://" + u.Host + "/…"
		}
		return "set"
	case s.Secret():
		return "set"
	case s.Control == asWords:
		return strings.Join(lists.Map(list, func(word any) string { return fmt.Sprint(word) }), ", ")
	case s.Control == asConditions:
		return strings.Join(lists.Map(list, showCondition), "\n")
	}
	return fmt.Sprint(value)
}

// parse takes the value that is stored, of which a list keeps the items that were not retyped.
func (s setting) parse(typed string, stored any, now time.Time) (value any, err error) {
	switch s.Control {
	case asWords:
		return strings.FieldsFunc(typed, func(r rune) bool { return r == ',' || r == ' ' }), nil
	case asCount:
		if value, err = strconv.ParseUint(typed, 10, 63); err != nil {
			return nil, fmt.Errorf("%q is not a whole number", typed)
		}
		return value, nil
	case asRate:
		rate, err := strconv.ParseFloat(typed, 64)
		if err != nil || math.IsNaN(rate) || math.IsInf(rate, 0) {
			return nil, fmt.Errorf("%q is not a number", typed)
		}
		return rate, nil
	case asDuration:
		d, err := client.ParseDuration(typed)
		return d.String(), err
	case asPoint:
		at, err := admin.ParseTypedPoint(typed, now)
		return admin.FormatPoint(at), err
	case asChoice, asFlag:
		if !slices.ContainsFunc(s.Options, func(o option) bool { return o.Value == typed }) {
			return nil, fmt.Errorf("%q is not one of the choices", typed)
		}
		if s.Control == asFlag {
			return typed == "true", nil
		}
	case asConditions:
		return parseConditions(typed, stored)
	}
	return typed, nil
}

// field is a setting in a form.
type field struct {
	setting
	// Value is what the control holds, and Was what it held when the form was opened. Only a field
	// in which they differ goes into the patch, so the form undoes nobody else's edit.
	Value, Was, Placeholder string
	// Sealed is the secret that has been typed, and Remove its box.
	Sealed            string
	Removable, Remove bool

	typed  string
	stored any
}

func (v *Visit) readField(s setting, prefix string, stored, defaults tree) field {
	if s.Control == asFlag {
		s.Options = flagOptions
	}
	s.Name = prefix + cmp.Or(s.Name, s.Path)
	f := field{setting: s, stored: valueAt(stored, s.Path)}
	if s.Secret() {
		v.readSecret(&f)
		return f
	}
	byDefault := s.show(valueAt(defaults, s.Path))
	f.Was, f.Placeholder = s.show(f.stored), cmp.Or(s.Empty, byDefault)
	if s.Control == asChoice {
		f.Was = cmp.Or(f.Was, byDefault)
	}
	f.Was = v.posted("was."+s.Name, f.Was, s.Multiline())
	f.Value = v.posted(s.Name, f.Was, s.Multiline())
	f.typed = f.Value
	return f
}

func (v *Visit) readSecret(f *field) {
	f.typed, f.Remove = v.posted(f.Name, "", f.Multiline()), v.request.PostForm.Has("remove."+f.Name)
	if f.typed != "" {
		f.Sealed = v.seal(f.Name, f.typed)
	} else if !f.Remove {
		// One that can no longer be read stays in the form, which is refused until it is typed again.
		f.Sealed = v.request.PostForm.Get("sealed." + f.Name)
		f.typed, _ = v.unseal(f.Name, f.Sealed)
	}
	f.Removable = f.OnlyBox() || f.Sealed != "" || f.stored != nil && f.Removal != ""
	switch {
	case f.typed != "" && f.Control == asAddress:
		f.Placeholder = f.show(f.typed) + " as you typed it"
	case f.typed != "":
		f.Placeholder = "kept as you typed it"
	case f.stored != nil:
		f.Placeholder = f.show(f.stored) + " (leave empty to keep it)"
	default:
		f.Placeholder = cmp.Or(f.Empty, "none")
	}
}

// posted is a value of the posted form, or else the fallback, in the form that a browser would send back.
// The address is not read, so a link cannot fill in a form.
func (v *Visit) posted(name, fallback string, multiline bool) string {
	if v.request.PostForm.Has(name) {
		fallback = v.request.PostForm.Get(name)
	}
	if fallback = strings.ReplaceAll(fallback, "\r", ""); !multiline {
		fallback = strings.ReplaceAll(fallback, "\n", "")
	}
	return strings.TrimSpace(fallback)
}

func (f field) changed() bool { return f.typed != f.Was || f.Remove || f.Sealed != "" }

func (f field) empty() bool { return f.typed == "" && (!f.Secret() || f.Remove || f.stored == nil) }

// patchOf is the merge patch of the fields that were changed.
func patchOf(fields []field, now time.Time) (tree, error) {
	patch := tree{}
	for _, f := range fields {
		switch {
		case !f.changed():
		case f.Sealed != "" && f.Remove:
			return nil, errs.Invalid("%s: either give a new one or remove it", f.Label)
		case f.Sealed != "" && f.typed == "":
			return nil, errs.Invalid("%s: type it again, because the server has restarted or changed since you did", f.Label)
		case f.typed != "":
			value, err := f.parse(f.typed, f.stored, now)
			if err != nil {
				return nil, errs.Invalid("%s: %s", f.Label, withoutKind(err))
			}
			setAt(patch, f.Path, value)
		case f.stored != nil || f.OnlyBox():
			setAt(patch, f.Path, nil)
		}
	}
	// A part comes before those within it, which would bring it back if they were removed after it.
	for _, f := range slices.Backward(fields) {
		inUse := func(other field) bool { return other.Part == f.Part && !other.empty() }
		if f.Part != "" && f.changed() && !slices.ContainsFunc(fields, inUse) {
			setAt(patch, f.Part, nil)
		}
	}
	return patch, nil
}

func decodeShape[Shape any](settings any) (shape Shape, err error) {
	text, err := json.Marshal(settings)
	if err == nil {
		err = json.Unmarshal(text, &shape)
	}
	if err != nil {
		return shape, errs.Invalid("a value does not fit its setting: %v", err)
	}
	return shape, nil
}
