package accept_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"syscall"
	"testing"

	"waybill/internal/door/common/accept"
)

// shortOfFiles fails its first Accept.
type shortOfFiles struct {
	net.Listener
	failed bool
}

func (l *shortOfFiles) Accept() (net.Conn, error) {
	if !l.failed {
		l.failed = true
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestLoopOutlastsAShortageOfFiles(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	caller, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	logger := slog.New(slog.DiscardHandler)
	err = accept.Loop(ctx, &shortOfFiles{Listener: listener}, logger, func(socket net.Conn) {
		socket.Close()
		stop()
	})
	if err != nil || ctx.Err() == nil {
		t.Fatalf("Loop returned %v; a connection was admitted: %t", err, ctx.Err() != nil)
	}
	if err := accept.Loop(t.Context(), listener, logger, nil); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("on the listener that it closed, Loop returned %v", err)
	}
}
