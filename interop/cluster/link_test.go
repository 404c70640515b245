package cluster_test

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"
)

// link is a TCP proxy between a node and PostgreSQL that can fail as a network does: in silence.
type link struct {
	addr string

	mu     sync.Mutex
	target string
	conns  []net.Conn
	// down swallows everything, both ways.
	down bool
	// The first forgotten of conns swallow everything for good.
	forgotten int
	// trap, if set, decides for each piece of a request whether the link goes down, and how.
	trap func(request []byte) (goesDown, delivered bool)
	// doomed is the connection whose answer will take the link down.
	doomed net.Conn
	fell   chan struct{}
}

func newLink(t *testing.T, target string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &link{addr: listener.Addr().String(), target: target}
	t.Cleanup(func() {
		_ = listener.Close()
		l.restore()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.connect(client)
		}
	}()
	return l
}

func (l *link) connect(client net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, client)
	if l.down {
		return
	}
	server, err := net.Dial("tcp", l.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l.conns = append(l.conns, server)
	go l.pump(client, server, l.passRequest)
	go l.pump(server, client, l.passAnswer)
}

// connections counts the ends of those made since the last restore.
func (l *link) connections() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns)
}

// leadTo changes where new connections go.
func (l *link) leadTo(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

func (l *link) pump(from, to net.Conn, pass func(from, to net.Conn, data []byte) bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		l.mu.Lock()
		passes := !l.down && !slices.Contains(l.conns[:l.forgotten], from) && pass(from, to, buffer[:n])
		l.mu.Unlock()
		if passes {
			_, _ = to.Write(buffer[:n]) // the other pump sees a broken connection
		}
		if err != nil {
			if passes {
				_ = to.Close()
			}
			return
		}
	}
}

func (l *link) passRequest(_, server net.Conn, data []byte) bool {
	if l.trap == nil {
		return true
	}
	goesDown, delivered := l.trap(data)
	switch {
	case goesDown && delivered:
		l.trap, l.doomed = nil, server
	case goesDown:
		l.fall()
	}
	return !l.down
}

func (l *link) passAnswer(server, _ net.Conn, _ []byte) bool {
	if server == l.doomed {
		l.fall()
	}
	return !l.down
}

func (l *link) fall() {
	l.down, l.trap, l.doomed = true, nil, nil
	close(l.fell)
}

// cut takes the link down now.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down, l.trap, l.doomed = true, nil, nil
}

// cutAt takes the link down at the next request that holds marker. If delivered, that request
// arrives whole and only its answer is lost; otherwise it is cut off before the marker.
func (l *link) cutAt(marker string, delivered bool) (fell <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fell = make(chan struct{})
	l.trap = func(request []byte) (bool, bool) { return bytes.Contains(request, []byte(marker)), delivered }
	return l.fell
}

// forget silences the open connections and lets new ones through, as when another machine takes the address.
func (l *link) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forgotten, l.down = len(l.conns), false
}

// closeForgotten is TCP giving up at last, which frees the server's sessions.
func (l *link) closeForgotten() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns[:l.forgotten] {
		_ = conn.Close()
	}
	l.conns, l.forgotten = l.conns[l.forgotten:], 0
}

// restore resets the old connections and lets new ones through.
func (l *link) restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns, l.down, l.forgotten = nil, false, 0
}
