package rabbit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"waybill/internal/access/auth"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
)

func (v Vhost) policyNamed(name string) Resource { return Resource{"policy", name, v.Name} }

// Policies lists by name. Their definitions are shared, and must not be changed.
func (v Vhost) Policies(ctx context.Context) ([]PolicyDefinition, error) {
	defs := []PolicyDefinition{}
	err := v.withRules(ctx, func(r *rules) error {
		for _, p := range r.policies {
			def := p.PolicyDefinition
			def.Vhost = v.Name
			defs = append(defs, def)
		}
		return nil
	})
	slices.SortFunc(defs, func(a, b PolicyDefinition) int { return strings.Compare(a.Name, b.Name) })
	return defs, err
}

// PutPolicy makes or replaces a policy, and returns once it is in effect everywhere.
func (v Vhost) PutPolicy(ctx context.Context, def PolicyDefinition) (created bool, warnings []string, _ error) {
	p, err := newPolicy(def)
	if err != nil {
		return false, nil, err
	}
	created, err = v.putPolicies(ctx, []*policy{p})
	return created, p.warnings(), err
}

// putPolicies reports whether any of them is new.
func (v Vhost) putPolicies(ctx context.Context, policies []*policy) (created bool, _ error) {
	if err := v.require(auth.Admin, v.policyNamed(policies[0].Name)); err != nil {
		return false, err
	}
	book := broker.Shared[rulebook](v.ns())
	err := book.change(ctx, v.ns(), func(r rules) error {
		before := r.policiesByName()
		after := maps.Clone(before)
		for _, p := range policies {
			after[p.Name] = p
		}
		r.setPolicies(after)
		var names []string
		var docs []documents.Document
		var bytes int
		for _, p := range r.policies {
			if bytes += p.bytes; !p.equals(before[p.Name]) {
				names, docs = append(names, p.Name), append(docs, documents.Document{Kind: documentKind, Name: policyDocument + p.Name, Value: p.encoded})
			}
		}
		if err := checkPolicyTotals(len(after), bytes); err != nil || len(names) == 0 {
			return err
		}
		created = len(after) > len(before)
		return book.store(ctx, v.ns(), r, docs, names, func() {
			for _, name := range names {
				verb := audit.Update
				if before[name] == nil {
					verb = audit.Create
				}
				v.recordPolicy(ctx, verb, after[name])
				for _, warning := range after[name].warnings() {
					v.Operator.Logger.Warn("a policy will not do what it seems to", "namespace", v.ns().Name(), "policy", name, "warning", warning)
				}
			}
		})
	})
	return created, err
}

// DeletePolicy returns once all that it applied to has its own arguments back, or the next policy.
func (v Vhost) DeletePolicy(ctx context.Context, name string) error {
	if err := v.require(auth.Admin, v.policyNamed(name)); err != nil {
		return err
	}
	book := broker.Shared[rulebook](v.ns())
	return book.change(ctx, v.ns(), func(r rules) error {
		byName := r.policiesByName()
		p := byName[name]
		if p == nil {
			return v.policyNamed(name).Missing()
		}
		delete(byName, name)
		r.setPolicies(byName)
		docs := []documents.Document{{Kind: documentKind, Name: policyDocument + name}}
		return book.store(ctx, v.ns(), r, docs, []string{name}, func() { v.recordPolicy(ctx, audit.Delete, p) })
	})
}

// recordPolicy gives only the keys that have an effect, since nothing is known of what the others hold.
func (v Vhost) recordPolicy(ctx context.Context, verb audit.Verb, p *policy) {
	action := audit.On(verb, "policy", p.Name)
	action.Detail = fmt.Sprintf("%s matching %q, priority %d", p.ApplyTo, p.Pattern, p.Priority)
	for _, key := range policyKeys {
		if text, set := p.values[key.argument]; set {
			action.Detail += fmt.Sprintf(", %s %q", key.name, text)
		}
	}
	v.Operator.Record(ctx, action)
}
