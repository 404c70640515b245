package cluster

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"

	"waybill/internal/broker"
)

func startPeers(t *testing.T, secret string) *peers {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p, err := newPeers(listener, []byte(secret), map[string]string{broker.DoorAMQP: "node.example:5672"}, func() {}, func(context.Context, string) {})
	if err != nil {
		t.Fatal(err)
	}
	p.serve()
	t.Cleanup(p.close)
	return p
}

func TestForwardedConnectionCarriesItsClient(t *testing.T) {
	from, to := startPeers(t, "shared"), startPeers(t, "shared")
	sent, err := from.dial(t.Context(), to.listener.Addr().String(), greeting{Purpose: broker.DoorAMQP, User: "ada", Client: "192.0.2.1:99"})
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(sent, "frames")
	_ = sent.Close()
	conn, _ := to.doors[broker.DoorAMQP].Accept()
	defer conn.Close()
	text, _ := io.ReadAll(conn)
	if user := conn.(broker.ForwardedConn).ForwardedUser(); user != "ada" || conn.RemoteAddr().String() != "192.0.2.1:99" || string(text) != "frames" {
		t.Fatalf("got %q from %s at %s", text, user, conn.RemoteAddr())
	}
	if local := conn.LocalAddr().String(); local != "node.example:5672" {
		t.Fatalf("the door sees itself at %s", local)
	}
}

func TestOnlyNodesOfTheSameDatabaseAreAdmitted(t *testing.T) {
	node, stranger := startPeers(t, "ours"), startPeers(t, "theirs")
	address := node.listener.Addr().String()
	if err := node.signal(t.Context(), address, purposePing); err != nil {
		t.Fatal(err)
	}
	if node.signal(t.Context(), stranger.listener.Addr().String(), purposePing) == nil {
		t.Error("a node trusted a server of another database")
	}
	if node.signal(t.Context(), address, broker.DoorKafka) == nil {
		t.Error("a connection to a closed door was accepted")
	}
	for name, certificates := range map[string][]tls.Certificate{"another database's": stranger.tls.Certificates, "no": nil} {
		caller := &peers{tls: node.tls.Clone()}
		caller.tls.Certificates = certificates
		if caller.signal(t.Context(), address, purposePing) == nil {
			t.Errorf("a caller with %s certificate was admitted", name)
		}
	}
}
