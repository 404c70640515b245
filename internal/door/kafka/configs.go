package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
)

type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (r *request) describeConfigs(req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	resource := func(asked kmsg.DescribeConfigsRequestResource) configResource {
		return configResource{asked.ResourceType, asked.ResourceName}
	}
	for _, asked := range distinct(req.Resources, resource) {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		configs, err := r.configsOf(asked.ResourceType, asked.ResourceName)
		out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
		for _, c := range configs {
			if len(asked.ConfigNames) > 0 && !slices.Contains(asked.ConfigNames, c.Name) {
				continue
			}
			c.IsDefault = c.Source == kmsg.ConfigSourceDefaultConfig // The first version has no source.
			if req.IncludeSynonyms {
				c.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: c.Name, Value: c.Value, Source: c.Source}}
			}
			out.Configs = append(out.Configs, c)
		}
		resp.Resources = append(resp.Resources, out)
	}
}

func (r *request) configsOf(kind kmsg.ConfigResourceType, name string) ([]describedConfig, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeBroker && name == "":
		return nil, nil // the cluster's defaults, of which none is ever changed
	case kind == kmsg.ConfigResourceTypeBroker:
		return r.brokerConfigs(name), nil
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return r.describeGroupConfigs(name)
	case kind != kmsg.ConfigResourceTypeTopic:
		return nil, refuse(kerr.InvalidRequest, "only topics, groups and brokers have configs")
	}
	topic, err := r.namedTopic(name)
	if err != nil {
		return nil, err
	}
	return describeTopicConfigs(&topic), nil
}

// listConfigResources takes no kinds to mean all. Its first version asks only for client metrics, of which there are none.
func (r *request) listConfigResources(req *kmsg.ListConfigResourcesRequest, resp *kmsg.ListConfigResourcesResponse) {
	kinds := lists.Map(distinct(req.ResourceTypes, itself), func(kind int8) kmsg.ConfigResourceType { return kmsg.ConfigResourceType(kind) })
	if len(kinds) == 0 && req.Version > 0 {
		kinds = []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic}
	}
	for _, kind := range kinds {
		names, err := r.configResources(kind)
		if err != nil {
			resp.ErrorCode, resp.ConfigResources = topicCodes.of(err), nil
			return
		}
		for _, name := range names {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
}

func (r *request) configResources(kind kmsg.ConfigResourceType) ([]string, error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return r.topicNames()
	case kmsg.ConfigResourceTypeBroker:
		return lists.Map(r.nodes(), func(n node) string { return strconv.Itoa(int(n.NodeID)) }), nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return r.configuredGroups()
	case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return nil, nil
	}
	return nil, kerr.UnsupportedVersion
}

// checkChanges refuses what is wrong with a request for any kind of resource.
func checkChanges(changes []configChange, resourceRepeated bool) error {
	if resourceRepeated {
		return errNamedTwice
	}
	for _, c := range changes {
		if c.Value == nil && c.Op != kmsg.IncrementalAlterConfigOpDelete {
			return refuse(kerr.InvalidRequest, "%s needs a value", c.Name)
		}
	}
	return nil
}

// alterConfigs replaces a topic's configs: those left out go back to their standard values.
func (r *request) alterConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	repeated := repeats(req.Resources, func(asked kmsg.AlterConfigsRequestResource) configResource {
		return configResource{asked.ResourceType, asked.ResourceName}
	})
	for _, asked := range req.Resources {
		var changes []configChange
		for name := range topicConfigs {
			changes = append(changes, configChange{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
		}
		if asked.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
			changes = clearGroupConfigs()
		}
		for _, c := range asked.Configs {
			changes = append(changes, configChange{Name: c.Name, Value: c.Value})
		}
		out := kmsg.AlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		given := changes[len(changes)-len(asked.Configs):]
		if err := checkChanges(given, repeated[configResource{asked.ResourceType, asked.ResourceName}]); err != nil {
			out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
		} else {
			out.ErrorCode, out.ErrorMessage = r.alter(asked.ResourceType, asked.ResourceName, changes, req.ValidateOnly)
		}
		resp.Resources = append(resp.Resources, out)
	}
}

func (r *request) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	repeated := repeats(req.Resources, func(asked kmsg.IncrementalAlterConfigsRequestResource) configResource {
		return configResource{asked.ResourceType, asked.ResourceName}
	})
	for _, asked := range req.Resources {
		out := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		if err := checkChanges(asked.Configs, repeated[configResource{asked.ResourceType, asked.ResourceName}]); err != nil {
			out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
		} else {
			out.ErrorCode, out.ErrorMessage = r.alter(asked.ResourceType, asked.ResourceName, asked.Configs, req.ValidateOnly)
		}
		resp.Resources = append(resp.Resources, out)
	}
}

func (r *request) alter(kind kmsg.ConfigResourceType, name string, changes []configChange, validateOnly bool) (int16, *string) {
	switch {
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return topicCodes.explain(r.alterGroupConfigs(name, changes, validateOnly))
	case kind != kmsg.ConfigResourceTypeTopic:
		return topicCodes.explain(refuse(kerr.InvalidRequest, "only a topic's or a group's configs can be changed"))
	case len(changes) > 2*len(topicConfigs):
		return topicCodes.explain(refuse(kerr.InvalidRequest, "a topic has only %d configs", len(topicConfigs)))
	}
	changes = slices.DeleteFunc(changes, func(c configChange) bool {
		_, known := topicConfigs[c.Name]
		return !known && c.Op == kmsg.IncrementalAlterConfigOpDelete
	})
	var shortening string
	err := r.changeTopic(name, validateOnly, func(t *catalog.Topic) error {
		was := *t
		err := r.applyTopicConfigs(t, changes)
		shortening = strings.Trim(describeShortening(was.Retention, t.Retention)+", "+describeCompacting(&was, t), ", ")
		return err
	})
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		// Kafka looks for the topic only after it has checked the name and the values.
		err = cmp.Or(checkTopicName(name), applyConfigs(new(catalog.NewTopic(name)), changes), err)
	}
	if err == nil && !validateOnly && shortening != "" {
		r.ns.admin.Record(r.working, audit.Action{Verb: audit.Update, Subject: "topic " + name, Detail: "AlterConfigs: " + shortening})
	}
	return topicCodes.explain(err)
}

// describeShortening is empty unless the change of retention lets events go sooner.
func describeShortening(was, now catalog.Retention) string {
	var changes []string
	note := func(config string) {
		from, _ := configValue(&catalog.Topic{Retention: was}, config)
		to, _ := configValue(&catalog.Topic{Retention: now}, config)
		changes = append(changes, fmt.Sprintf("%s from %s to %s", config, from, to))
	}
	if now.Age != catalog.Forever && (was.Age == catalog.Forever || now.Age < was.Age) {
		note(retentionMs)
	}
	if now.Bytes > 0 && (was.Bytes <= 0 || now.Bytes < was.Bytes) {
		note(retentionBytes)
	}
	return strings.Join(changes, ", ")
}
