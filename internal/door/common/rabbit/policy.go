package rabbit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"waybill/internal/broker/catalog"
)

// Limits on the policies of a virtual host, which are all kept in memory.
const (
	maxPolicies    = 5000
	maxPolicyBytes = 64 << 10
	// maxAllPoliciesBytes counts their compiled patterns too.
	maxAllPoliciesBytes = 16 << 20
	bytesPerPatternStep = 40
)

// anExchange stands beside the queue types, as the other kind of thing that a policy can apply to.
const anExchange = "exchange"

var appliesTo = map[string][]string{
	"all": {anExchange, classic, quorum, stream}, "exchanges": {anExchange}, "queues": {classic, quorum, stream},
	"classic_queues": classicOnly, "quorum_queues": quorumOnly, "streams": streamOnly,
}

// policy is a valid PolicyDefinition. It never changes.
type policy struct {
	PolicyDefinition
	encoded []byte
	// bytes is about the memory that it takes.
	bytes   int
	pattern *pattern
	// kinds is what ApplyTo names, less the types of queue that do not take one of its keys.
	kinds []string
	// values holds the text of those that have an effect, by the name of the like argument.
	values map[string]string
}

func newPolicy(def PolicyDefinition) (*policy, error) {
	def.Vhost, def.ApplyTo = "", cmp.Or(def.ApplyTo, "all")
	p := &policy{PolicyDefinition: def, kinds: slices.Clone(appliesTo[def.ApplyTo]), values: map[string]string{}}
	var err error
	p.encoded, err = json.Marshal(def)
	switch err := cmp.Or(err, catalog.ValidateName("policy", def.Name)); {
	case err != nil:
		return nil, PreconditionFailed.Because("%v", err)
	case len(p.encoded) > maxPolicyBytes:
		return nil, PreconditionFailed.Because("the policy has %d bytes, and the limit is %d", len(p.encoded), maxPolicyBytes)
	case p.kinds == nil:
		return nil, PreconditionFailed.Because("apply-to '%s' is not one of %s", def.ApplyTo, strings.Join(slices.Sorted(maps.Keys(appliesTo)), ", "))
	case len(def.Definition) == 0:
		return nil, PreconditionFailed.Because("no policy provided: the definition is empty")
	}
	if p.pattern, err = compilePattern(def.Pattern); err != nil {
		return nil, PreconditionFailed.Because("the pattern is not a regular expression that can be used: %v", err)
	}
	p.bytes = 2*len(p.encoded) + bytesPerPatternStep*p.pattern.steps
	return p, p.readKeys()
}

func (p *policy) readKeys() error {
	given, err := TableOf(p.Definition)
	if err != nil {
		return err
	}
	for _, key := range policyKeys {
		value, set := given.Get(key.name)
		if !set {
			continue
		}
		if key.argument != "" {
			if err := key.check(value); err != nil {
				return PreconditionFailed.Because("invalid value for '%s': %v", key.name, err)
			}
			p.values[key.argument] = string(value.Text())
		}
		p.kinds = slices.DeleteFunc(p.kinds, func(kind string) bool { return kind != anExchange && !key.suits(kind) })
	}
	return nil
}

func (p *policy) matches(name, kind string) bool {
	return slices.Contains(p.kinds, kind) && p.pattern.matches(name)
}

// warnings say what in the policy will not do what it seems to.
func (p *policy) warnings() (all []string) {
	for _, name := range slices.Sorted(maps.Keys(p.Definition)) {
		var key policyKey
		if i := slices.IndexFunc(policyKeys, func(key policyKey) bool { return key.name == name }); i >= 0 {
			key = policyKeys[i]
		}
		kinds := appliesTo[p.ApplyTo]
		if !slices.ContainsFunc(kinds, key.affects) {
			all = append(all, name+" has no effect")
		}
		for _, kind := range kinds {
			// Nobody expects a policy for all queues to give a stream a dead-letter exchange.
			if kind != anExchange && !key.suits(kind) && (kind != stream || len(kinds) == 1) {
				all = append(all, fmt.Sprintf("%s is not for %s queues, so none of the policy applies to them", name, kind))
			}
		}
	}
	return all
}

func checkPolicyTotals(count, bytes int) error {
	if count > maxPolicies || bytes > maxAllPoliciesBytes {
		return PreconditionFailed.Because("the limit for a virtual host is %d policies, which take %d bytes of memory in all", maxPolicies, maxAllPoliciesBytes)
	}
	return nil
}
