package amqp

import (
	"cmp"
	"crypto/tls"
	"strings"

	"waybill/internal/access/connections"
	"waybill/internal/broker"
	"waybill/internal/protocol/amqp/wire"
)

// list enters the connection in the registry of who is connected.
func (c *connection) list() {
	_, encrypted := c.socket.(*tls.Conn)
	c.listed = c.server.config.Connections.Add(connections.Info{
		Door: broker.DoorAMQP, Namespace: c.ns.Name(), User: c.user.Name, Client: c.clientName,
		Remote: c.socket.RemoteAddr().String(), Local: c.socket.LocalAddr().String(),
		TLS: encrypted || c.server.config.TLS, Since: c.openedAt, Details: c.details(),
	}, func(reason string) { c.abort(connectionForced.because("%s", reason)) })
}

// clientNameIn prefers the name that the application gave to that of its library.
func clientNameIn(properties wire.Table) string {
	text := func(name string) string {
		value, _ := properties.Get(name)
		return string(value.Data)
	}
	return cmp.Or(text("connection_name"), strings.TrimSpace(text("product")+" "+text("version")))
}
