package kafka

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/core/txn"
)

// topicDefaults names the broker's configs that hold the standard values of a topic's.
var topicDefaults = map[string]string{
	"compression.type":                    "compression.type",
	"log.cleaner.delete.retention.ms":     "delete.retention.ms",
	"log.cleaner.max.compaction.lag.ms":   "max.compaction.lag.ms",
	"log.cleaner.min.compaction.lag.ms":   "min.compaction.lag.ms",
	"log.cleanup.policy":                  "cleanup.policy",
	"log.message.timestamp.after.max.ms":  timestampAfterMaxMs,
	"log.message.timestamp.before.max.ms": timestampBeforeMaxMs,
	"log.message.timestamp.type":          timestampType,
	"log.retention.bytes":                 retentionBytes,
	"log.retention.ms":                    retentionMs,
	"log.segment.bytes":                   "segment.bytes",
	"message.max.bytes":                   maxMessageSize,
	"min.insync.replicas":                 "min.insync.replicas",
}

// nodeNamed finds the node that a config resource names, or else gives this one. It need not be this
// one, which answers for the others when they forward a client.
func (c *conn) nodeNamed(name string) node {
	nodes := c.nodes()
	return nodes[max(slices.IndexFunc(nodes, func(n node) bool { return strconv.Itoa(int(n.NodeID)) == name }), 0)]
}

// listenerName is also the listener's security protocol.
func (c *conn) listenerName() string {
	name := "PLAINTEXT"
	if c.cfg.TLS {
		name = "SSL"
	}
	if !c.cfg.Users.Open() {
		name = "SASL_" + name
	}
	return name
}

// brokerConfigs gives those that tools read to decide how to behave.
func (r *request) brokerConfigs(id string) (configs []describedConfig) {
	n := r.nodeNamed(id)
	add := func(name string, kind kmsg.ConfigType, value any) {
		configs = append(configs, describedConfig{
			Name: name, Value: new(fmt.Sprint(value)), ConfigType: kind, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig,
		})
	}
	for name, ofTopic := range topicDefaults {
		add(name, topicConfigs[ofTopic].kind, topicConfigs[ofTopic].standard)
	}
	listener := r.listenerName() + "://" + net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
	add("advertised.listeners", kmsg.ConfigTypeList, listener)
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, !r.cfg.NoAutoCreate)
	add("broker.id", kmsg.ConfigTypeInt, n.NodeID)
	add("connections.max.idle.ms", kmsg.ConfigTypeLong, idleTimeout.Milliseconds())
	add("default.replication.factor", kmsg.ConfigTypeInt, 1)
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, true)
	add("group.initial.rebalance.delay.ms", kmsg.ConfigTypeInt, 0)
	add("group.max.session.timeout.ms", kmsg.ConfigTypeInt, maxSessionTimeout.Milliseconds())
	add("group.min.session.timeout.ms", kmsg.ConfigTypeInt, minSessionTimeout.Milliseconds())
	add("listeners", kmsg.ConfigTypeList, listener)
	add("log.dirs", kmsg.ConfigTypeList, r.logDir())
	add("max.connections", kmsg.ConfigTypeInt, maxConnections)
	add("node.id", kmsg.ConfigTypeInt, n.NodeID)
	add("num.partitions", kmsg.ConfigTypeInt, r.cfg.DefaultPartitions)
	add("offsets.topic.replication.factor", kmsg.ConfigTypeShort, 1)
	add("socket.request.max.bytes", kmsg.ConfigTypeInt, maxProduceBytes)
	add("transaction.max.timeout.ms", kmsg.ConfigTypeInt, txn.MaxTimeoutMillis)
	add("transaction.state.log.min.isr", kmsg.ConfigTypeInt, 1)
	add("transaction.state.log.replication.factor", kmsg.ConfigTypeShort, 1)
	slices.SortFunc(configs, func(a, b describedConfig) int { return strings.Compare(a.Name, b.Name) })
	return configs
}
