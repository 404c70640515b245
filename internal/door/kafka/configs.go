package kafka

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin/audit"
	"waybill/internal/broker/catalog"
)

func (r *request) describeConfigs(req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	resource := func(asked kmsg.DescribeConfigsRequestResource) [2]any {
		return [2]any{asked.ResourceType, asked.ResourceName}
	}
	for _, asked := range distinct(req.Resources, resource) {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		configs, err := r.configsOf(asked.ResourceType, asked.ResourceName)
		out.ErrorCode, out.ErrorMessage = topicCodes.explain(err)
		for _, c := range configs {
			if len(asked.ConfigNames) > 0 && !slices.Contains(asked.ConfigNames, c.Name) {
				continue
			}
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
		return r.brokerConfigs(), nil
	case kind != kmsg.ConfigResourceTypeTopic:
		return nil, refuse(kerr.InvalidRequest, "only topics and brokers have configs")
	}
	topic, err := r.ns.Topics.Settings(name)
	if err != nil {
		return nil, err
	}
	return describeTopicConfigs(&topic), nil
}

// brokerConfigs gives the few that tools read to decide how to behave.
func (r *request) brokerConfigs() (configs []describedConfig) {
	add := func(name string, kind kmsg.ConfigType, value string) {
		configs = append(configs, describedConfig{Name: name, Value: &value, ConfigType: kind, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig})
	}
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(!r.cfg.NoAutoCreate))
	add("default.replication.factor", kmsg.ConfigTypeInt, "1")
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, "true")
	add("log.retention.ms", kmsg.ConfigTypeLong, topicConfigs[retentionMs].standard)
	add("message.max.bytes", kmsg.ConfigTypeInt, topicConfigs[maxMessageSize].standard)
	add("num.partitions", kmsg.ConfigTypeInt, strconv.Itoa(r.cfg.DefaultPartitions))
	return configs
}

// alterConfigs replaces a topic's configs: those left out go back to their standard values.
func (r *request) alterConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	for _, asked := range req.Resources {
		var changes []configChange
		for name := range topicConfigs {
			changes = append(changes, configChange{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
		}
		for _, c := range asked.Configs {
			changes = append(changes, configChange{Name: c.Name, Value: c.Value})
		}
		out := kmsg.AlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		out.ErrorCode, out.ErrorMessage = r.alter(asked.ResourceType, asked.ResourceName, changes, req.ValidateOnly)
		resp.Resources = append(resp.Resources, out)
	}
}

func (r *request) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	for _, asked := range req.Resources {
		out := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		out.ErrorCode, out.ErrorMessage = r.alter(asked.ResourceType, asked.ResourceName, asked.Configs, req.ValidateOnly)
		resp.Resources = append(resp.Resources, out)
	}
}

func (r *request) alter(kind kmsg.ConfigResourceType, name string, changes []configChange, validateOnly bool) (int16, *string) {
	switch {
	case kind != kmsg.ConfigResourceTypeTopic:
		return topicCodes.explain(refuse(kerr.InvalidRequest, "only a topic's configs can be changed"))
	case len(changes) > 2*len(topicConfigs):
		return topicCodes.explain(refuse(kerr.InvalidRequest, "a topic has only %d configs", len(topicConfigs)))
	}
	var shortening string
	err := r.changeTopic(name, validateOnly, func(t *catalog.Topic) error {
		was, wasCompact := t.Retention, t.Compact
		err := applyConfigs(t, changes)
		shortening = strings.Trim(describeShortening(was, t.Retention)+", "+describeCompacting(wasCompact, t), ", ")
		return err
	})
	if err == nil && !validateOnly && shortening != "" {
		r.recordOnTopic(audit.Update, name, "AlterConfigs: "+shortening, 0)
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
