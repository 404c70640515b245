package amqp

import (
	"context"

	"waybill/internal/access/auth"
)

// followLogin ends the connection when that login ends, and no longer when the one before it does.
func (c *connection) followLogin(user *auth.User) {
	c.stopFollowing()
	c.stopFollowing = context.AfterFunc(user.Login(), func() {
		c.abort(connectionForced.because("%v", context.Cause(user.Login())))
	})
}
