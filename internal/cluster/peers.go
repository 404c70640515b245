package cluster

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	// greetingTimeout covers the dial, the handshake, the greeting and its answer.
	greetingTimeout = 5 * time.Second
	// maxGreetings bounds the connections that have not yet proved to be a node's.
	maxGreetings = 1024
)

// A greeting's purpose is the name of a door, or one of these.
const (
	purposePing = "ping"
	purposeWake = "wake"
)

// greeting opens a connection between nodes: two bytes of length, then this as JSON. One byte
// in answer accepts it, and the rest is the door's own protocol.
type greeting struct {
	Purpose   string `json:"purpose"`
	Namespace string `json:"namespace,omitempty"`
	User      string `json:"user,omitempty"`
	Client    string `json:"client,omitempty"`
}

// peers makes and takes the connections between nodes.
type peers struct {
	listener net.Listener
	tls      *tls.Config
	onWake   func()
	// onForward runs before a connection goes to its door.
	onForward func(ctx context.Context, namespace string)

	doors   map[string]*doorListener
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

func newPeers(listener net.Listener, secret []byte, doors map[string]string, onWake func(), onForward func(context.Context, string)) (*peers, error) {
	config, err := mutualTLS(secret)
	p := &peers{listener: listener, tls: config, onWake: onWake, onForward: onForward, doors: map[string]*doorListener{}}
	for door, address := range doors {
		l := &doorListener{addr: doorAddr(address), conns: make(chan net.Conn)}
		l.open, l.shut = context.WithCancel(context.Background())
		p.doors[door] = l
	}
	p.life, p.end = context.WithCancel(context.Background())
	return p, err
}

func (p *peers) serve() {
	slots := make(chan struct{}, maxGreetings)
	p.running.Go(func() {
		for {
			conn, err := p.listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // out of file descriptors, most likely
				continue
			}
			slots <- struct{}{}
			p.running.Go(func() {
				defer func() { <-slots }()
				if !p.admit(tls.Server(conn, p.tls)) {
					_ = conn.Close()
				}
			})
		}
	})
}

// admit reports whether a door has taken the connection.
func (p *peers) admit(conn *tls.Conn) bool {
	ctx, cancel := context.WithTimeout(p.life, greetingTimeout)
	defer cancel()
	stillOpen := context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })
	g, err := readGreeting(conn)
	if err != nil {
		return false
	}
	door, forDoor := p.doors[g.Purpose]
	switch {
	case forDoor:
		p.onForward(ctx, g.Namespace)
	case g.Purpose == purposeWake:
		p.onWake()
	case g.Purpose != purposePing:
		return false
	}
	if _, err := conn.Write([]byte{1}); err != nil || !forDoor || !stillOpen() {
		return false
	}
	forwarded := &forwardedConn{Conn: conn, user: g.User, client: conn.RemoteAddr(), door: door.addr}
	if client, err := netip.ParseAddrPort(g.Client); err == nil {
		forwarded.client = net.TCPAddrFromAddrPort(client)
	}
	return door.offer(ctx, forwarded)
}

func readGreeting(r io.Reader) (g greeting, err error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return g, err
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return g, err
	}
	return g, json.Unmarshal(text, &g)
}

// dial returns once the other node has accepted the greeting.
func (p *peers) dial(ctx context.Context, address string, g greeting) (net.Conn, error) {
	text, err := json.Marshal(g)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: p.tls}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stillOpen := context.AfterFunc(ctx, func() { sever(conn) })
	if _, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...)); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !stillOpen() {
		return nil, ctx.Err()
	} else if err != nil {
		sever(conn)
		return nil, err
	}
	return conn, nil
}

// sever closes without the farewell of TLS, whose write would wait on a frozen node.
func sever(conn net.Conn) { _ = conn.(*tls.Conn).NetConn().Close() }

func (p *peers) signal(ctx context.Context, address, purpose string) error {
	conn, err := p.dial(ctx, address, greeting{Purpose: purpose})
	if err == nil {
		sever(conn)
	}
	return err
}

// wakeSoon may fail unnoticed: the other node looks at the membership by itself within a round.
func (p *peers) wakeSoon(address string) {
	p.running.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = p.signal(ctx, address, purposeWake)
	})
}

// close lets the wake-ups under way finish, as they announce this node's departure.
func (p *peers) close() {
	p.end()
	_ = p.listener.Close()
	p.running.Wait()
}
