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
func (t *Transport) takeIdle() *conn {
	for {
		t.mu.Lock()
		last := len(t.idle) - 1
		if last < 0 {
			t.mu.Unlock()
			return nil
		}
		c := t.idle[last]
		t.idle = slices.Delete(t.idle, last, last+1)
		t.mu.Unlock()
		if c.stopWatching() {
			return c
		}
		c.close()
	}
}

func (t *Transport) putIdle(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.watcher == nil {
		c.watcher = time.AfterFunc(watchAfter, c.watch)
	} else {
		c.watcher.Reset(watchAfter)
	}
	t.idle = append(t.idle, c)
}

// removeIdle reports whether the connection was still idle.
func (t *Transport) removeIdle(c *conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.Index(t.idle, c)
	if i >= 0 {
		t.idle = slices.Delete(t.idle, i, i+1)
	}
	return i >= 0
}

// CloseIdleConnections closes those that no request is using.
func (t *Transport) CloseIdleConnections() {
	for c := t.takeIdle(); c != nil; c = t.takeIdle() {
		c.close()
	}
	t.standard.CloseIdleConnections()
}

// watch closes an idle connection when its time is up, when the host closes it, or when the host
// says something unasked, as some do with a 408 before they close.
func (c *conn) watch() {
	expiry := time.AfterFunc(c.transport.standard.IdleConnTimeout, c.close)
	_, err := c.in.Peek(1)
	if !expiry.Stop() {
		err = net.ErrClosed
	}
	if c.transport.removeIdle(c) {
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
