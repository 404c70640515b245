package dashboard

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/core/route"
)

// maxEditedBindings bounds a form. Further bindings are kept as they are.
const maxEditedBindings = 25

// bindingsForm edits a list that a merge patch can only replace whole. Its rows are known by their
// content, so it changes only those, whatever else has been bound or unbound since it was opened.
type bindingsForm struct {
	Rows    []bindingRow
	Unshown int
	// New adds a binding to one of Topics.
	New    bindingRow
	Topics []catalog.Topic

	stored []any
	// overtaken says that a row that was edited is no longer stored as the form showed it.
	overtaken bool
}

type bindingRow struct {
	ID, Topic string
	Routing   route.Kind
	Fields    []field
	Remove    bool

	stored tree
}

func (v *Visit) readBindings(stored tree) (*bindingsForm, error) {
	topics, err := v.NS.Topics.List()
	form := &bindingsForm{Topics: topics}
	form.stored, _ = stored["bindings"].([]any)
	shown := v.request.PostForm["binding"]
	for _, b := range form.stored {
		id := bindingID(b)
		if len(shown) == 0 && len(form.Rows) < maxEditedBindings || slices.Contains(shown, id) {
			form.Rows = append(form.Rows, v.readBinding(id, b.(tree)))
		}
	}
	for _, id := range shown {
		gone := !slices.ContainsFunc(form.Rows, func(row bindingRow) bool { return row.ID == id })
		form.overtaken = form.overtaken || gone && v.edited(id)
	}
	form.Unshown, form.New = len(form.stored)-len(form.Rows), v.readBinding("", tree{"topic": v.Param("topic")})
	return form, err
}

func bindingID(binding any) string {
	text, _ := json.Marshal(binding) // It came from JSON.
	return fmt.Sprintf("b%.8x.", sha256.Sum256(text))
}

func (v *Visit) edited(id string) bool {
	return v.request.PostForm.Has("remove."+id) ||
		slices.ContainsFunc(bindingSettings, func(s setting) bool { return v.readField(s, id, nil, nil).changed() })
}

// readBinding gives a new binding, whose id is empty, the fields of every routing. The style sheet shows those of the chosen topic.
func (v *Visit) readBinding(id string, stored tree) bindingRow {
	row := bindingRow{ID: id, Topic: fmt.Sprint(stored["topic"]), Remove: v.request.PostForm.Has("remove." + id), stored: stored}
	if id != "" || v.User.Knows(auth.Topic, row.Topic) {
		row.Routing = v.routingOf(row.Topic)
	}
	for _, s := range bindingSettings {
		if id == "" || row.counts(s) {
			row.Fields = append(row.Fields, v.readField(s, id, stored, nil))
		}
	}
	return row
}

func (row bindingRow) counts(s setting) bool { return s.Routing == "" || s.Routing == row.Routing }

// routingOf is empty for a topic that does not exist.
func (v *Visit) routingOf(topic string) route.Kind {
	t, _ := v.NS.Topics.Settings(topic)
	return t.Routing
}

// addTo puts the whole list into the patch, if any of it has changed.
func (form *bindingsForm) addTo(patch tree, now time.Time) (err error) {
	if form.overtaken {
		return errs.Conflict("a binding that you changed has been changed or removed by someone else; the form now shows those that are left")
	}
	all, changed := slices.Clone(form.stored), false
	for _, row := range form.Rows {
		if !row.Remove && !slices.ContainsFunc(row.Fields, field.changed) {
			continue
		}
		i := slices.IndexFunc(all, func(b any) bool { return bindingID(b) == row.ID })
		if changed = true; row.Remove {
			all = slices.Delete(all, i, i+1)
		} else if all[i], err = row.edited(now); err != nil {
			return err
		}
	}
	if form.New.Topic != "" {
		added, err := form.New.edited(now)
		if err != nil {
			return err
		}
		all, changed = append(all, added), true
	}
	if changed {
		patch["bindings"] = all
	}
	return nil
}

func (row bindingRow) edited(now time.Time) (tree, error) {
	if row.Routing == "" {
		return nil, errs.NotFound("topic", row.Topic)
	}
	patch, err := patchOf(lists.Filter(row.Fields, func(f field) bool { return row.counts(f.setting) }), now)
	if err != nil {
		return nil, err
	}
	binding := maps.Clone(row.stored)
	maps.Copy(binding, patch)
	pattern, _ := binding["pattern"].(string)
	if err := row.Routing.Check(route.Binding{Pattern: pattern}); err != nil {
		return nil, errs.Invalid("%v", err)
	}
	return binding, nil
}

func showCondition(condition any) string {
	c, _ := condition.(tree)
	switch {
	case c["present"] == true:
		return fmt.Sprint(c["name"])
	case c["value_base64"] != nil:
		return fmt.Sprint(c["name"], "=base64:", c["value_base64"])
	}
	value, _ := c["value"].(string)
	return fmt.Sprint(c["name"], "=", typedKey([]byte(value)))
}

// parseConditions keeps the stored condition for a line that is as it was shown, which may say less than is stored.
func parseConditions(typed string, stored any) (conditions []any, _ error) {
	before, _ := stored.([]any)
	for line := range strings.Lines(typed) {
		line = strings.TrimSpace(line)
		name, value, hasValue := strings.Cut(line, "=")
		name = strings.TrimSpace(name)
		switch i := slices.IndexFunc(before, func(c any) bool { return showCondition(c) == line }); {
		case line == "":
		case i >= 0:
			conditions = append(conditions, before[i])
		case name == "" || strings.Contains(name, ": "):
			return nil, fmt.Errorf("write %q as NAME=VALUE", line)
		default:
			conditions = append(conditions, tree{"name": name, "value": string(parseKey(strings.TrimSpace(value))), "present": !hasValue})
		}
	}
	return conditions, nil
}

// bindingText says in words what a binding takes from its topic.
type bindingText struct{ Topic, Takes string }

func (v *Visit) describeBindings(bindings any) []bindingText {
	list, _ := bindings.([]any)
	return lists.Map(listed(list), func(item any) bindingText {
		b, _ := item.(tree)
		topic, _ := b["topic"].(string)
		return bindingText{topic, describeBinding(b, v.routingOf(topic)) + describeFilter(b)}
	})
}

func describeBinding(b tree, routing route.Kind) string {
	pattern, _ := b["pattern"].(string)
	conditions, _ := b["headers"].([]any)
	switch {
	case routing == route.Hash:
		return "a share of the keys, with the weight " + cmp.Or(pattern, "1")
	case routing == route.Headers && b["match_any"] == true:
		return "events with one of the headers " + cmp.Or(strings.Join(lists.Map(conditions, showCondition), ", "), "(none)")
	case routing == route.Headers && len(conditions) > 0:
		return "events with the headers " + strings.Join(lists.Map(conditions, showCondition), ", ")
	case routing == route.Headers, routing == route.Fanout, pattern == "" && b["exact"] != true:
		return "all events"
	case pattern == "":
		return "events with no type"
	case routing == route.Direct:
		return "events of the type " + pattern
	}
	return "events whose type matches " + pattern
}
