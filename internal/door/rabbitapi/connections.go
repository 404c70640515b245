package rabbitapi

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"waybill/internal/access/connections"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/door/common/rabbit"
)

// headerReason is what a client is told when its connection is closed.
const headerReason = "X-Reason"

const maxReasonRunes = 200

var (
	allConnections = everywhere("vhosts/{vhost}/connections", vhostConnections)
	allChannels    = everywhere("vhosts/{vhost}/channels", vhostChannels)
	allConsumers   = everywhere("consumers/{vhost}", vhostConsumers)
)

// client is an AMQP connection. Those of other doors have no channels, and are not shown here.
type client struct {
	*connections.Connection
	*connections.AMQP
}

func (c *call) clients() (all []client) {
	for _, connection := range scope.Connections(c.user, c.config.Connections.In(c.namespace)) {
		if details, isAMQP := connection.Details.(*connections.AMQP); isAMQP {
			all = append(all, client{connection, details})
		}
	}
	slices.SortFunc(all, func(a, b client) int { return cmp.Compare(a.Remote, b.Remote) })
	return all
}

func (cl client) name() string { return cl.Remote + " -> " + cl.Local }

func (cl client) channelName(number int) string { return fmt.Sprintf("%s (%d)", cl.name(), number) }

func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return host, port
}

func vhostConnections(c *call) ([]object, error) {
	clients, node := c.clients(), c.nodeName()
	if err := c.reserveItems(2 * len(clients)); err != nil {
		return nil, err
	}
	return lists.Map(clients, func(cl client) object {
		host, port := splitAddress(cl.Local)
		peerHost, peerPort := splitAddress(cl.Remote)
		properties := rabbit.FieldsOf(cl.ClientProperties)
		item := object{
			"name": cl.name(), "vhost": c.vhost.Name, "user": cl.User, "node": node, "state": "running", "type": "network", "protocol": "AMQP 0-9-1",
			"host": host, "port": port, "peer_host": peerHost, "peer_port": peerPort, "ssl": cl.TLS, "auth_mechanism": cl.Mechanism,
			"channels": len(cl.Channels()), "channel_max": cl.MaxChannels, "frame_max": cl.MaxFrameBytes, "timeout": int(cl.Heartbeat / time.Second),
			"connected_at": cl.Since.UnixMilli(), "client_properties": properties,
		}
		if name, given := properties["connection_name"]; given {
			item["user_provided_name"] = name
		}
		if cl.Blocked() {
			item["state"] = "blocked"
		}
		return item
	}), nil
}

func connectionsOfUser(c *call) ([]object, error) {
	all, err := allConnections(c)
	return lists.Map(where(all, "user", c.path["user"]), parseColumns("name,node,user,vhost").of), err
}

func closeVhostConnection(c *call) (any, error) {
	for _, cl := range c.clients() {
		if cl.name() == c.path["name"] {
			reason := fmt.Sprintf("%.*s", maxReasonRunes, cmp.Or(c.request.Header.Get(headerReason), "Closed via management plugin"))
			return done, orNotFound(c.vhost.Operator.CloseConnection(c.ctx, c.config.Connections, cl.ID, reason))
		}
	}
	return nil, errNotFound
}

// closeListed has the node that serves a connection close it.
func (c *call) closeListed(connection object) error {
	vhost, _ := connection["vhost"].(string)
	name, _ := connection["name"].(string)
	return c.ask(http.MethodDelete, "vhosts/"+url.PathEscape(vhost)+"/connections/"+url.PathEscape(name), nil, nil)
}

func closeConnection(c *call) (any, error) {
	connection, err := c.findNamed(allConnections)
	if err != nil {
		return nil, err
	}
	return done, c.closeListed(connection)
}

func closeConnectionsOfUser(c *call) (any, error) {
	all, err := connectionsOfUser(c)
	if err != nil {
		return nil, err
	}
	for _, connection := range all {
		// One may have ended by itself meanwhile.
		if err := c.closeListed(connection); err != nil && !isNotFound(err) {
			return nil, err
		}
	}
	return done, nil
}

func vhostChannels(c *call) ([]object, error) {
	var items []object
	node := c.nodeName()
	for _, cl := range c.clients() {
		peerHost, peerPort := splitAddress(cl.Remote)
		connection := object{"name": cl.name(), "peer_host": peerHost, "peer_port": peerPort}
		for _, ch := range cl.Channels() {
			items = append(items, object{
				"name": cl.channelName(ch.Number), "number": ch.Number, "vhost": c.vhost.Name, "user": cl.User, "node": node, "state": "running",
				"connection_details": connection, "confirm": ch.Confirming, "transactional": ch.Transactional,
				"prefetch_count": ch.Prefetch, "global_prefetch_count": ch.SharedPrefetch,
				"consumer_count": len(ch.Consumers), "messages_unacknowledged": ch.Unacknowledged, "messages_unconfirmed": ch.Unconfirmed,
			})
		}
	}
	return items, c.reserveItems(len(items))
}

func channelsOfConnection(c *call) ([]object, error) {
	if _, err := c.findNamed(allConnections); err != nil {
		return nil, err
	}
	all, err := allChannels(c)
	return where(all, "connection_details.name", c.path["name"]), err
}

func getChannel(c *call) (any, error) {
	channel, err := c.findNamed(allChannels)
	if err != nil {
		return nil, err
	}
	all, err := allConsumers(c)
	channel["consumer_details"] = where(all, "channel_details.name", c.path["name"])
	return channel, err
}

func vhostConsumers(c *call) ([]object, error) {
	items := c.consumers(func(*connections.Consumer) bool { return true })
	return items, c.reserveItems(len(items))
}

func (c *call) consumers(keep func(*connections.Consumer) bool) []object {
	items, node := []object{}, c.nodeName()
	for _, cl := range c.clients() {
		for _, ch := range cl.Channels() {
			for _, k := range ch.Consumers {
				if !keep(&k) {
					continue
				}
				peerHost, peerPort := splitAddress(cl.Remote)
				items = append(items, object{
					"consumer_tag": k.Tag, "queue": object{"name": k.Queue, "vhost": c.vhost.Name}, "arguments": rabbit.FieldsOf(k.Arguments),
					"ack_required": !k.NoAck, "exclusive": k.Exclusive, "prefetch_count": k.Prefetch, "active": !k.Waiting, "activity_status": activity(&k),
					"consumer_timeout": k.Timeout.Milliseconds(),
					"channel_details": object{
						"name": cl.channelName(ch.Number), "number": ch.Number, "connection_name": cl.name(),
						"user": cl.User, "node": node, "peer_host": peerHost, "peer_port": peerPort,
					},
				})
			}
		}
	}
	return items
}

func activity(k *connections.Consumer) string {
	switch {
	case k.Waiting:
		return "waiting"
	case k.SingleActive:
		return "single_active"
	}
	return "up"
}
