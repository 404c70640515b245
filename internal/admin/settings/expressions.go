package settings

import (
	"context"
	"encoding/json"
	"slices"

	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/broker"
	"waybill/internal/core/route"
)

// Try adds to a plan what its filters and its transform make of the recent events that the user may read.
func (k Kind[Stored, Shape]) Try(ctx context.Context, ns *broker.Namespace, u *auth.User, planned *Result[Stored]) (err error) {
	if k.Expressions != nil {
		planned.Trials, err = k.Expressions(planned.After).Try(ctx, ns, u)
		planned.Warnings = slices.Concat(planned.Warnings, admin.TrialWarnings(planned.Trials))
	}
	return err
}

// keepFilters gives each binding of a put that says nothing of its filter that of a present binding
// which is otherwise the same. A released client sends several that differed only there back as
// repeats, so those are paired off in order.
func keepFilters(bindings, current []route.Binding, req Request) {
	if req.isPatch || !slices.ContainsFunc(current, func(b route.Binding) bool { return b.Filter != "" }) {
		return
	}
	unclaimed := map[string][]string{}
	for _, b := range current {
		rest := apartFromFilter(b)
		unclaimed[rest] = append(unclaimed[rest], b.Filter)
	}
	for _, b := range bindings {
		rest := apartFromFilter(b)
		if i := slices.Index(unclaimed[rest], b.Filter); i >= 0 && b.Filter != "" {
			unclaimed[rest] = slices.Delete(unclaimed[rest], i, i+1)
		}
	}
	value, _ := req.at("bindings")
	sent, _ := value.([]any)
	for i, b := range bindings {
		var fields map[string]any
		if i < len(sent) {
			fields, _ = sent[i].(map[string]any)
		}
		_, mentioned := Request{fields: fields}.at("filter")
		if rest := apartFromFilter(b); b.Filter == "" && !mentioned && len(unclaimed[rest]) > 0 {
			bindings[i].Filter, unclaimed[rest] = unclaimed[rest][0], unclaimed[rest][1:]
		}
	}
}

func apartFromFilter(b route.Binding) string {
	b.Filter, b.SNS = "", nil
	text, _ := json.Marshal(b) // It is stored as JSON.
	return string(text)
}
