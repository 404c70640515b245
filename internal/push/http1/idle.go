package http1

import (
	"errors"
	"net"
	"os"
	"slices"
	"time"
)

// watchAfter is how long a connection is idle before a goroutine watches it, so a busy one has none.
const watchAfter = 10 * time.Millisecond

// takeIdle returns nil if no connection is fit for another request.
func (cl *Client) takeIdle() *conn {
	for {
		cl.mu.Lock()
		last := len(cl.idle) - 1
		if last < 0 {
			cl.mu.Unlock()
			return nil
		}
		c := cl.idle[last]
		cl.idle = slices.Delete(cl.idle, last, last+1)
		cl.mu.Unlock()
		if c.stopWatching() {
			return c
		}
		c.close()
	}
}

func (cl *Client) putIdle(c *conn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if c.watcher == nil {
		c.watcher = time.AfterFunc(watchAfter, c.watch)
	} else {
		c.watcher.Reset(watchAfter)
	}
	cl.idle = append(cl.idle, c)
}

// removeIdle reports whether the connection was still idle.
func (cl *Client) removeIdle(c *conn) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	i := slices.Index(cl.idle, c)
	if i >= 0 {
		cl.idle = slices.Delete(cl.idle, i, i+1)
	}
	return i >= 0
}

// CloseIdleConnections closes those that no request is using.
func (cl *Client) CloseIdleConnections() {
	for c := cl.takeIdle(); c != nil; c = cl.takeIdle() {
		c.close()
	}
	cl.standard.CloseIdleConnections()
}

// watch closes an idle connection when its time is up, when the host closes it, or when the host
// says something unasked, as some do with a 408 before they close.
func (c *conn) watch() {
	expiry := time.AfterFunc(c.client.standard.IdleConnTimeout, c.close)
	_, err := c.in.Peek(1)
	if !expiry.Stop() {
		err = net.ErrClosed
	}
	if c.client.removeIdle(c) {
		c.close()
	} else {
		c.watched <- err
	}
}

// stopWatching is for whoever has taken the connection from the idle ones. It reports whether it is still fit.
func (c *conn) stopWatching() bool {
	if c.watcher.Stop() {
		return true
	}
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // It fails only on a closed socket, whose read has ended.
	return errors.Is(<-c.watched, os.ErrDeadlineExceeded) && c.socket.SetReadDeadline(time.Time{}) == nil
}
