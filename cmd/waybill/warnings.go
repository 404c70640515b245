package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/core/route"
)

// printWarnings is for people. In JSON, the warnings are a field of the answer.
func printWarnings(prefix string, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, printable("warning: "+prefix+warning))
	}
}

// warningsOf takes the answer to a put or a patch.
func warningsOf(answer any) []string {
	switch a := answer.(type) {
	case client.Topic:
		return a.Warnings
	case client.Subscription:
		return a.Warnings
	case client.Source:
		if a.Warnings != nil {
			return *a.Warnings
		}
	}
	return nil
}

// foresee corrects the warnings of plans, which the server made one by one, for the topics and
// subscriptions that the file has yet to create.
func (t *topology) foresee(changes []change) {
	routings := map[string]route.Kind{}
	made := map[string]bool{}
	for i, c := range changes {
		made[admin.Missing(c.Kind, c.Name)] = true
		if i < len(t.Topics) && c.Action == planCreate {
			routings[c.Name] = cmp.Or(route.Kind(t.Topics[i].Routing), route.Topic)
		}
	}
	for i := range changes {
		c := &changes[i]
		c.Warnings = slices.DeleteFunc(c.Warnings, func(warning string) bool {
			_, text, _ := strings.Cut(warning, ": ")
			return made[text]
		})
		c.Warnings = append(c.Warnings, admin.BindingWarnings(routeBindings(c.bindings), func(topic string) route.Kind { return routings[topic] })...)
	}
}

func routeBindings(shapes []client.Binding) []route.Binding {
	bindings := make([]route.Binding, len(shapes))
	for i, b := range shapes {
		bindings[i] = route.Binding{Topic: b.Topic, Pattern: b.Pattern, MatchAny: b.MatchAny, Filter: b.Filter}
		for _, h := range b.Headers {
			bindings[i].Headers = append(bindings[i].Headers, route.HeaderMatch{Name: h.Name, Value: append([]byte(h.Value), h.ValueBase64...), Present: h.Present})
		}
	}
	return bindings
}
