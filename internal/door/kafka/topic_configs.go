package kafka

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker/catalog"
)

// A config that was set is kept among the topic's notes, under this prefix.
const configNote = "kafka."

const (
	retentionMs    = "retention.ms"
	retentionBytes = "retention.bytes"
	maxMessageSize = "max.message.bytes"
	longestInt     = "9223372036854775807"
	noLimit        = -1
)

type topicConfig struct {
	kind     kmsg.ConfigType
	standard string
}

// topicConfigs lists Kafka's. Those not named by a constant tune things that Waybill does not have, and are
// only remembered.
var topicConfigs = map[string]topicConfig{
	retentionMs:    {kind: kmsg.ConfigTypeLong, standard: strconv.FormatInt(catalog.NewTopic("").Retention.Age.Milliseconds(), 10)},
	retentionBytes: {kind: kmsg.ConfigTypeLong, standard: "-1"},
	maxMessageSize: {kind: kmsg.ConfigTypeInt, standard: strconv.Itoa(maxProduceBytes)},

	cleanupPolicy:     {kind: kmsg.ConfigTypeList, standard: policyDelete},
	deleteRetentionMs: {kind: kmsg.ConfigTypeLong, standard: strconv.FormatInt(catalog.DefaultTombstoneRetention.Milliseconds(), 10)},
	minCompactionLag:  {kind: kmsg.ConfigTypeLong, standard: "0"},
	maxCompactionLag:  {kind: kmsg.ConfigTypeLong, standard: longestInt},
	dirtyRatio:        {kind: kmsg.ConfigTypeDouble, standard: strconv.FormatFloat(catalog.DefaultDirtyRatio, 'f', -1, 64)},

	maxDecompressedSize:  {kind: kmsg.ConfigTypeInt, standard: "2147483639"},
	timestampType:        {kind: kmsg.ConfigTypeString, standard: createTime},
	timestampAfterMaxMs:  {kind: kmsg.ConfigTypeLong, standard: longestInt},
	timestampBeforeMaxMs: {kind: kmsg.ConfigTypeLong, standard: longestInt},

	remoteStorage:    {kind: kmsg.ConfigTypeBoolean, standard: "false"},
	localRetentionMs: {kind: kmsg.ConfigTypeLong, standard: "-2"},

	"compression.type":                        {kind: kmsg.ConfigTypeString, standard: "producer"},
	"compression.gzip.level":                  {kind: kmsg.ConfigTypeInt, standard: "-1"},
	"compression.lz4.level":                   {kind: kmsg.ConfigTypeInt, standard: "9"},
	"compression.zstd.level":                  {kind: kmsg.ConfigTypeInt, standard: "3"},
	"file.delete.delay.ms":                    {kind: kmsg.ConfigTypeLong, standard: "60000"},
	"flush.messages":                          {kind: kmsg.ConfigTypeLong, standard: "1"},
	"flush.ms":                                {kind: kmsg.ConfigTypeLong, standard: "0"},
	"follower.replication.throttled.replicas": {kind: kmsg.ConfigTypeList},
	"index.interval.bytes":                    {kind: kmsg.ConfigTypeInt, standard: "4096"},
	"leader.replication.throttled.replicas":   {kind: kmsg.ConfigTypeList},
	"local.retention.bytes":                   {kind: kmsg.ConfigTypeLong, standard: "-2"},
	"message.downconversion.enable":           {kind: kmsg.ConfigTypeBoolean, standard: "false"},
	"min.insync.replicas":                     {kind: kmsg.ConfigTypeInt, standard: "1"},
	"preallocate":                             {kind: kmsg.ConfigTypeBoolean, standard: "false"},
	"remote.log.copy.disable":                 {kind: kmsg.ConfigTypeBoolean, standard: "false"},
	"remote.log.delete.on.disable":            {kind: kmsg.ConfigTypeBoolean, standard: "false"},
	"segment.bytes":                           {kind: kmsg.ConfigTypeInt, standard: "1073741824"},
	"segment.index.bytes":                     {kind: kmsg.ConfigTypeInt, standard: "10485760"},
	"segment.jitter.ms":                       {kind: kmsg.ConfigTypeLong, standard: "0"},
	"segment.ms":                              {kind: kmsg.ConfigTypeLong, standard: "604800000"},
	"unclean.leader.election.enable":          {kind: kmsg.ConfigTypeBoolean, standard: "false"},
}

func maxBatchBytes(t *catalog.Topic) int {
	if value, set := t.Notes[configNote+maxMessageSize]; set {
		if limit, err := strconv.Atoi(value); err == nil {
			return limit
		}
	}
	return maxProduceBytes
}

// configValue takes retention and compaction from the topic itself, because other doors change them too.
func configValue(t *catalog.Topic, name string) (value string, set bool) {
	standard := topicConfigs[name].standard
	value, set = t.Notes[configNote+name]
	switch {
	case tunesCompaction(t, name):
		return compactionValue(t, name)
	case name == localRetentionMs && tiered(t):
		value = localRetentionValue(t, value)
	case name == cleanupPolicy:
		value = strings.Join(policyOf(t), ",")
	case (name == retentionMs || name == retentionBytes) && !appliesRetention(t):
		value = cmp.Or(value, standard)
	case name == retentionMs && t.Retention.Age == catalog.Forever, name == retentionBytes && t.Retention.Bytes <= 0:
		value = strconv.Itoa(noLimit)
	case name == retentionMs:
		value = strconv.FormatInt(t.Retention.Age.Milliseconds(), 10)
	case name == retentionBytes:
		value = strconv.FormatInt(t.Retention.Bytes, 10)
	case !set:
		value = standard
	}
	return value, set || value != standard
}

type describedConfig = kmsg.DescribeConfigsResponseResourceConfig

func describeTopicConfigs(t *catalog.Topic) (configs []describedConfig) {
	for _, name := range slices.Sorted(maps.Keys(topicConfigs)) {
		value, set := configValue(t, name)
		c := describedConfig{Name: name, Value: &value, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: topicConfigs[name].kind}
		if set {
			c.Source = kmsg.ConfigSourceDynamicTopicConfig
		}
		configs = append(configs, c)
	}
	return configs
}

// configChange sets a value, unless its Op says otherwise.
type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

func applyConfigs(t *catalog.Topic, changes []configChange) error {
	notes := map[string]string{}
	maps.Copy(notes, t.Notes)
	if t.Notes = notes; t.Compact {
		// Without this, lifting the retention of a topic from another door would change its policy.
		notes[configNote+cleanupPolicy] = strings.Join(policyOf(t), ",")
	}
	for _, change := range changes {
		config, known := topicConfigs[change.Name]
		if !known {
			return refuse(kerr.InvalidConfig, "unknown topic config %q", change.Name)
		}
		value, err := changedValue(t, config, change)
		if err != nil {
			return err
		}
		reset := change.Op == kmsg.IncrementalAlterConfigOpDelete
		if tunesCompaction(t, change.Name) {
			if err := tuneCompaction(t, change.Name, value, reset); err != nil {
				return err
			}
			continue
		}
		if err := setConfig(t, change.Name, config, value); err != nil {
			return err
		}
		if notes[configNote+change.Name] = value; reset {
			delete(notes, configNote+change.Name)
		}
	}
	if t.Compaction.LagsConflict() {
		return refuse(kerr.InvalidConfig, "%s is above %s", minCompactionLag, maxCompactionLag)
	}
	return nil
}

func changedValue(t *catalog.Topic, config topicConfig, change configChange) (string, error) {
	given := strings.TrimSpace(text(change.Value))
	switch {
	case change.Op == kmsg.IncrementalAlterConfigOpDelete:
		return config.standard, nil
	case change.Value == nil:
		return "", refuse(kerr.InvalidConfig, "%s needs a value", change.Name)
	case change.Op == kmsg.IncrementalAlterConfigOpSet:
		return given, nil
	case config.kind != kmsg.ConfigTypeList:
		return "", refuse(kerr.InvalidConfig, "%s is not a list", change.Name)
	}
	current, _ := configValue(t, change.Name)
	items := splitList(given)
	list := slices.DeleteFunc(splitList(current), func(item string) bool { return slices.Contains(items, item) })
	if change.Op == kmsg.IncrementalAlterConfigOpAppend {
		list = append(list, items...)
	}
	return strings.Join(list, ","), nil
}

func splitList(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' })
}

func setConfig(t *catalog.Topic, name string, config topicConfig, value string) (err error) {
	const maxValueBytes = 4096
	var number int64
	switch config.kind {
	case kmsg.ConfigTypeInt:
		number, err = strconv.ParseInt(value, 10, 32)
	case kmsg.ConfigTypeLong:
		number, err = strconv.ParseInt(value, 10, 64)
	case kmsg.ConfigTypeBoolean:
		_, err = strconv.ParseBool(strings.ToLower(value))
	}
	switch {
	case err != nil, len(value) > maxValueBytes, !validForRecords(name, value, number), name == retentionMs && number < noLimit, name == maxMessageSize && number < 0:
		return refuse(kerr.InvalidConfig, "%s cannot be %q", name, value)
	case name == cleanupPolicy:
		return setPolicy(t, value)
	case (name == retentionMs || name == retentionBytes) && appliesRetention(t):
		setRetention(t, name, number)
	case name == timestampType:
		t.AppendTime = value == logAppendTime
	}
	return nil
}
