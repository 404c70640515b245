// Package accept takes and ends connections for the doors that do not speak HTTP.
package accept

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"
)

const acceptRetryDelay = 100 * time.Millisecond

// Loop hands each connection to admit until ctx ends, and then returns nil. It closes the listener.
func Loop(ctx context.Context, listener net.Listener, logger *slog.Logger, admit func(net.Conn)) error {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			admit(socket)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// Running out of file descriptors passes, and must not close the door for good.
			logger.Warn("cannot accept a connection", "address", listener.Addr(), "error", err)
			time.Sleep(acceptRetryDelay)
		}
	}
}
