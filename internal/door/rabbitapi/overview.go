package rabbitapi

import (
	"maps"
	"runtime"
	"runtime/metrics"
	"slices"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/observe/alert"
)

// compatibleVersion is the RabbitMQ that the door follows. Tools choose what to send by it.
const compatibleVersion = "4.2.0"

const productName = "Waybill"

// ownName is that of the cluster, as the AMQP door gives it too, and of a server that is in none.
const ownName = "waybill"

// Process is what the API tells of the server that it runs in.
type Process struct {
	Version   string
	StartedAt time.Time
	// Listeners holds the HOST:PORT of each open door, by name. HasTLS may be nil if none has.
	Listeners map[string]string
	HasTLS    func(door string) bool
	// Ready is nil while the server can take clients.
	Ready          func() error
	MemoryBytes    int64
	MaxConnections int
	// Disk is nil for a store that is not on this machine, and CertificateExpiry without TLS.
	Disk              func() (alert.Disk, error)
	CertificateExpiry func() time.Time
}

func (c *call) nodeName() string {
	if cluster, ok := c.config.Directory.(broker.Cluster); ok {
		return cluster.Self().Name
	}
	return ownName
}

// members takes a server that is in no cluster as the only node of one.
func (c *call) members() []broker.Node {
	if cluster, ok := c.config.Directory.(broker.Cluster); ok {
		return cluster.Nodes()
	}
	return []broker.Node{{Name: ownName, Doors: c.config.Process.Listeners, StartedAt: c.config.Process.StartedAt}}
}

// protocolOf names a door as RabbitMQ names a listener.
func (c *call) protocolOf(door string) string {
	secure := c.config.Process.HasTLS != nil && c.config.Process.HasTLS(door)
	switch web := door == broker.DoorHTTP || door == broker.DoorManagement; {
	case web && secure:
		return "https"
	case web:
		return "http"
	case secure:
		return door + "/ssl"
	}
	return door
}

func clusterName(*call) (any, error) { return object{"name": ownName}, nil }

var exchangeTypes = []string{"direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message"}

func overview(c *call) (any, error) {
	parts, err := gather(c, "overview/{vhost}", (*call).vhostTotals)
	if err != nil {
		return nil, err
	}
	all := object{}
	for _, part := range parts {
		addInto(all, part)
	}
	var listeners []object
	for _, node := range c.members() {
		for _, door := range slices.Sorted(maps.Keys(node.Doors)) {
			host, port := splitAddress(node.Doors[door])
			listeners = append(listeners, object{"node": node.Name, "protocol": c.protocolOf(door), "ip_address": host, "port": port})
		}
	}
	maps.Copy(all, object{
		"product_name": productName, "product_version": c.config.Process.Version,
		"rabbitmq_version": compatibleVersion, "management_version": compatibleVersion,
		"cluster_name": ownName, "node": c.nodeName(), "listeners": listeners, "rates_mode": "basic", "disable_stats": false, "default_queue_type": "classic",
		"exchange_types": lists.Map(exchangeTypes, func(name string) object { return object{"name": name, "enabled": true} }),
	})
	return all, nil
}

func vhostOverview(c *call) (any, error) { return c.vhostTotals() }

// vhostTotals is one virtual host's part of the overview.
func (c *call) vhostTotals() (object, error) {
	depth, queueCount, err := c.totals()
	if err != nil {
		return nil, err
	}
	traffic := depth["message_stats"]
	delete(depth, "message_stats")
	exchanges, err := c.listedExchanges()
	clients := c.clients()
	var channels, consumers int
	for _, cl := range clients {
		for _, ch := range cl.Channels() {
			channels, consumers = channels+1, consumers+len(ch.Consumers)
		}
	}
	return object{"queue_totals": depth, "message_stats": traffic, "object_totals": object{
		"queues": queueCount, "exchanges": len(exchanges), "connections": len(clients), "channels": channels, "consumers": consumers,
	}}, err
}

// nodes has memory and disk only for the node that answers.
func nodes(c *call) ([]object, error) {
	return sortByName(lists.Map(c.members(), func(node broker.Node) object {
		item := object{"name": node.Name, "type": "disc", "running": true, "being_drained": false, "uptime": time.Since(node.StartedAt).Milliseconds(), "partitions": []string{}}
		if node.Name == c.nodeName() {
			maps.Copy(item, c.resources())
		}
		return item
	})), nil
}

func (c *call) resources() object {
	process := &c.config.Process
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	item := object{
		"mem_used": int64(samples[0].Value.Uint64() - samples[1].Value.Uint64()), "mem_limit": process.MemoryBytes,
		"mem_alarm": false, "disk_free_alarm": c.diskShort(), "processors": runtime.GOMAXPROCS(0),
	}
	if process.Disk != nil {
		if disk, err := process.Disk(); err == nil {
			item["disk_free"], item["disk_free_limit"] = int64(disk.FreeBytes), int64(disk.ReserveBytes)
		}
	}
	return item
}

func (c *call) diskShort() bool {
	return slices.ContainsFunc(c.config.Directory.Namespaces(), (*broker.Namespace).DiskShort)
}
