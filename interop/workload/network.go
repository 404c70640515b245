package workload

import (
	"net"
	"slices"
	"sync"
	"testing"
	"time"
)

// Trouble is what can happen to a connection.
type Trouble string

const (
	// Cut resets both ends.
	Cut Trouble = "connections cut"
	// Stalled holds the bytes of both ways for a while, and then delivers them.
	Stalled Trouble = "connections stalled"
	// AnswersLost lets requests through, drops what comes back, and then cuts.
	AnswersLost Trouble = "answers lost"
	// HalfOpen resets the client's end, and leaves the server's open and silent for good.
	HalfOpen Trouble = "connections half open"
)

// Network carries every connection between the clients and the server, pushes included.
type Network struct {
	t     *testing.T
	mu    sync.Mutex
	wires map[*wire]struct{}
	// held is not nil while new connections to the server must wait for it to be closed.
	held chan struct{}
}

// wire is one connection through the network.
type wire struct {
	// client is the test's end, whichever end dialled.
	client, server *net.TCPConn

	mu                 sync.Mutex
	trouble            Trouble
	stalledUntil       time.Time
	dialledByTheClient bool
}

func newNetwork(t *testing.T) *Network {
	n := &Network{t: t, wires: map[*wire]struct{}{}}
	t.Cleanup(func() {
		n.Hold(false)
		for _, w := range n.all() {
			w.reset()
		}
	})
	return n
}

// route returns an address that leads to target, which is the server's unless it is a push receiver.
func (n *Network) route(target func() string, toServer bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(n.t, err)
	n.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go n.connect(caller.(*net.TCPConn), target, toServer)
		}
	}()
	return listener.Addr().String()
}

// Hold has new connections wait, or lets them go on. While the server is known to be down, that costs less than refusing them.
func (n *Network) Hold(hold bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if hold && n.held == nil {
		n.held = make(chan struct{})
	} else if !hold && n.held != nil {
		close(n.held)
		n.held = nil
	}
}

func (n *Network) connect(caller *net.TCPConn, target func() string, toServer bool) {
	n.mu.Lock()
	held := n.held
	n.mu.Unlock()
	if held != nil && toServer {
		<-held
	}
	called, err := net.Dial("tcp", target())
	if err != nil {
		reset(caller)
		return
	}
	w := &wire{client: caller, server: called.(*net.TCPConn), dialledByTheClient: toServer}
	if !toServer {
		w.client, w.server = w.server, w.client
	}
	n.mu.Lock()
	n.wires[w] = struct{}{}
	n.mu.Unlock()
	var pumps sync.WaitGroup
	pumps.Go(func() { w.pump(w.client, w.server) })
	pumps.Go(func() { w.pump(w.server, w.client) })
	pumps.Wait()
	w.reset()
	n.mu.Lock()
	delete(n.wires, w)
	n.mu.Unlock()
}

func (w *wire) pump(from, to *net.TCPConn) {
	isAnswer := (from == w.server) == w.dialledByTheClient
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		w.mu.Lock()
		trouble, stalledUntil := w.trouble, w.stalledUntil
		w.mu.Unlock()
		time.Sleep(time.Until(stalledUntil))
		dropped := trouble == HalfOpen || (trouble == AnswersLost && isAnswer)
		if !dropped {
			_, _ = to.Write(buffer[:n]) // The other pump sees a broken connection.
		}
		if err != nil {
			if !dropped {
				_ = to.Close()
			}
			return
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (w *wire) reset() {
	reset(w.client)
	reset(w.server)
}

func (n *Network) all() (wires []*wire) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for w := range n.wires {
		wires = append(wires, w)
	}
	return wires
}

// CutTo resets the connections to some of the server's addresses, as a load balancer does to a node that it finds down.
func (n *Network) CutTo(addresses ...string) {
	for _, w := range n.all() {
		if slices.Contains(addresses, w.server.RemoteAddr().String()) {
			w.reset()
		}
	}
}

// Strike troubles the connections that exist now, and returns at once. New ones work.
func (n *Network) Strike(trouble Trouble, lasting time.Duration) {
	for _, w := range n.all() {
		w.mu.Lock()
		if w.trouble != HalfOpen {
			switch w.trouble = trouble; trouble {
			case Cut:
				w.reset()
			case Stalled:
				w.stalledUntil = time.Now().Add(lasting)
			case AnswersLost:
				time.AfterFunc(lasting, w.reset)
			case HalfOpen:
				reset(w.client)
			}
		}
		w.mu.Unlock()
	}
}
