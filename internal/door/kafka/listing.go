package kafka

import (
	"waybill/internal/access/connections"
	"waybill/internal/broker"
)

// list enters the client in the registry of who is connected, at the first request that this node
// serves for it. Only the reader calls it.
func (r *request) list() {
	if r.listed != nil && r.listed.User == r.user.Name {
		return
	}
	c := r.conn
	c.listed.Remove()
	c.listed = c.cfg.Connections.Add(connections.Info{
		Door: broker.DoorKafka, Namespace: r.ns.Name(), User: c.user.Name, Client: r.clientID,
		Remote: c.socket.RemoteAddr().String(), Local: c.socket.LocalAddr().String(), TLS: c.cfg.TLS,
	}, func(reason string) {
		c.cfg.Logger.Info("closed a Kafka connection", "client", c.socket.RemoteAddr(), "reason", reason)
		c.hangUp()
	})
}
