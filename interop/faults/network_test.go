package faults_test

import (
	"net"
	"sync"
	"testing"
	"time"
)

// trouble is what can happen to a connection.
type trouble string

const (
	// cut resets both ends.
	cut trouble = "connections cut"
	// stalled holds the bytes of both ways for a while, and then delivers them.
	stalled trouble = "connections stalled"
	// answersLost lets requests through, drops what comes back, and then cuts.
	answersLost trouble = "answers lost"
	// halfOpen resets the client's end, and leaves the server's open and silent for good.
	halfOpen trouble = "connections half open"
)

// network carries every connection between the clients and the server, pushes included.
type network struct {
	t     *testing.T
	mu    sync.Mutex
	wires map[*wire]struct{}
}

// wire is one connection through the network.
type wire struct {
	// client is the test's end, whichever end dialled.
	client, server *net.TCPConn

	mu                 sync.Mutex
	trouble            trouble
	stalledUntil       time.Time
	dialledByTheClient bool
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, wires: map[*wire]struct{}{}}
	t.Cleanup(func() {
		for _, w := range n.all() {
			w.reset()
		}
	})
	return n
}

// route returns an address that leads to target, which is the server's unless it is a push receiver.
func (n *network) route(target string, toServer bool) string {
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

func (n *network) connect(caller *net.TCPConn, target string, toServer bool) {
	called, err := net.Dial("tcp", target)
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
		dropped := trouble == halfOpen || (trouble == answersLost && isAnswer)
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

func (n *network) all() (wires []*wire) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for w := range n.wires {
		wires = append(wires, w)
	}
	return wires
}

// strike troubles the connections that exist now, and returns at once. New ones work.
func (n *network) strike(trouble trouble, lasting time.Duration) {
	for _, w := range n.all() {
		w.mu.Lock()
		if w.trouble != halfOpen {
			switch w.trouble = trouble; trouble {
			case cut:
				w.reset()
			case stalled:
				w.stalledUntil = time.Now().Add(lasting)
			case answersLost:
				time.AfterFunc(lasting, w.reset)
			case halfOpen:
				reset(w.client)
			}
		}
		w.mu.Unlock()
	}
}
