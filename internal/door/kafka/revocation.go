package kafka

import (
	"context"

	"waybill/internal/access/auth"
)

// loginAs sets the user, and ends the connection when their login does. Only the reader calls it once that runs.
func (c *conn) loginAs(user *auth.User) {
	if c.user = user; user == nil {
		return
	}
	stop := context.AfterFunc(user.Login(), func() {
		c.cfg.Logger.Info("closed a Kafka connection", "client", c.socket.RemoteAddr(), "reason", context.Cause(user.Login()))
		c.hangUp()
	})
	context.AfterFunc(c.present, func() { stop() })
}
