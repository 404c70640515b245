package dashboard

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/base/lists"
)

// review is a plan in words. It holds no secret.
type review struct {
	Changes  []changeRow
	Warnings []string
	CanTry   bool
	Tried    *client.PushResult
}

type changeRow struct{ Label, From, To string }

// Digest stands for all that the review says.
func (r *review) Digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q", r.Changes, r.Warnings)))
}

func (v *Visit) review(plan client.Plan, before, after tree, sections []section) *review {
	r := &review{Warnings: plan.Warnings, Changes: v.bindingChanges(before, after)}
	described := []string{"bindings"}
	for _, section := range sections {
		for _, s := range section.Settings {
			if was, now := valueAt(before, s.Path), valueAt(after, s.Path); !reflect.DeepEqual(was, now) && !slices.Contains(described, s.Path) {
				r.Changes, described = append(r.Changes, s.describeChange(was, now)), append(described, s.Path)
			}
		}
	}
	// Nothing that changes goes unmentioned, even if the form does not show it.
	for _, path := range plan.Fields {
		if !slices.ContainsFunc(described, func(known string) bool { return known == path || strings.HasPrefix(known, path+".") }) {
			r.Changes = append(r.Changes, changeRow{Label: path, To: "changed"})
		}
	}
	return r
}

func (s setting) describeChange(was, now any) changeRow {
	word := func(value any) string {
		text := s.show(value)
		for _, o := range slices.Concat(s.Options, flagOptions) {
			if o.Value == text && (s.Control == asChoice || s.Control == asFlag) {
				return o.Label
			}
		}
		return shortText([]byte(cmp.Or(strings.Join(strings.Fields(text), " "), s.Empty, "none")))
	}
	row := changeRow{s.Label, word(was), word(now)}
	switch {
	case now == nil:
	case s.Control == asRemoval && was != nil:
		row.From, row.To = "an earlier one, which stops signing", "the present secret, which goes on signing"
	case s.Control == asRemoval:
		row.To = "the present secret, which goes on signing"
	case s.Control == asAddress:
		row.To += " as you typed it"
	case s.Secret():
		row.To = "the one that you typed"
	}
	return row
}

func (v *Visit) bindingChanges(before, after tree) (rows []changeRow) {
	only := func(in, notIn tree) []any {
		others := map[string]bool{}
		list, _ := notIn["bindings"].([]any)
		for _, b := range list {
			others[bindingID(b)] = true
		}
		list, _ = in["bindings"].([]any)
		return lists.Filter(list, func(b any) bool { return !others[bindingID(b)] })
	}
	removed, added := v.describeBindings(only(before, after)), v.describeBindings(only(after, before))
	for _, was := range removed {
		row := changeRow{"Binding to " + was.Topic, was.Takes, "none"}
		if i := slices.IndexFunc(added, func(b bindingText) bool { return b.Topic == was.Topic }); i >= 0 {
			row.To = added[i].Takes
			added = slices.Delete(added, i, i+1)
		}
		rows = append(rows, row)
	}
	for _, now := range added {
		rows = append(rows, changeRow{"Binding to " + now.Topic, "none", now.Takes})
	}
	return rows
}
