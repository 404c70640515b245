package main

import (
	"context"
	"slices"

	"waybill/client"
)

func (t *topology) findSNSBindings(ctx context.Context, c *client.Client) error {
	if len(t.Subscriptions) == 0 {
		return nil
	}
	all, err := c.Subscriptions(ctx)
	t.stored = map[string][]client.Binding{}
	for _, s := range all {
		if slices.ContainsFunc(s.Bindings, isSNS) {
			t.stored[s.Name] = s.Bindings
		}
	}
	return unlessForbidden(err)
}

// keepSNSBindings adds to a put the SNS subscriptions that it would otherwise end, since no file can
// make them. Each keeps its place, so that the list does not count as changed.
func (t *topology) keepSNSBindings(item change, body map[string]any) {
	if item.Kind != "subscription" {
		return
	}
	for i, b := range t.stored[item.Name] {
		given := func(other client.Binding) bool { return other.Topic == b.Topic && other.Tag == b.Tag }
		if isSNS(b) && !slices.ContainsFunc(item.bindings, given) {
			bindings, _ := body["bindings"].([]any)
			body["bindings"] = slices.Insert(bindings, min(i, len(bindings)), any(b))
		}
	}
}
