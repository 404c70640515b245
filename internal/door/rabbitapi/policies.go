package rabbitapi

import (
	"math"

	"waybill/internal/base/lists"
	"waybill/internal/door/common/rabbit"
)

// policyIndex is by name.
type policyIndex map[string]rabbit.PolicyDefinition

func (c *call) policyIndex() (policyIndex, error) {
	all, err := c.vhost.Policies(c.ctx)
	index := policyIndex{}
	for _, p := range all {
		index[p.Name] = p
	}
	return index, err
}

func policies(c *call) ([]object, error) {
	all, err := c.vhost.Policies(c.ctx)
	return sortByName(lists.Map(all, func(p rabbit.PolicyDefinition) object {
		return object{
			"vhost": c.vhost.Name, "name": p.Name, "pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority, "definition": p.Definition,
		}
	})), err
}

func putPolicy(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	f.require("pattern", "definition")
	policy := rabbit.PolicyDefinition{
		Name: c.path["name"], Pattern: f.text("pattern"), ApplyTo: f.text("apply-to"),
		Priority: int(f.integer("priority", math.MinInt32, math.MaxInt32)), Definition: f.object("definition"),
	}
	if f.err != nil {
		return nil, f.err
	}
	created, warnings, err := c.vhost.PutPolicy(c.ctx, policy)
	c.warn(warnings)
	return stored(created), err
}

func deletePolicy(c *call) (any, error) {
	return done, orNotFound(c.vhost.DeletePolicy(c.ctx, c.path["name"]))
}
