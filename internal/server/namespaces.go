package server

import (
	"context"
	"net"

	"waybill/internal/admin/namespaces"
	"waybill/internal/broker"
	"waybill/internal/door/common/accept"
)

func (s *Server) namespaces() namespaces.Server {
	return namespaces.Server{Directory: s.Directory, Accounts: s.accounts, Connections: &s.connections, Logger: s.Logger}
}

// answerOtherNodes lets them describe, limit and delete the namespaces that this one serves.
func (s *Server) answerOtherNodes() {
	node, ok := s.storage.(*clustered)
	if !ok {
		return
	}
	s.background(func(ctx context.Context) {
		// It fails only once the node has closed the listener.
		_ = accept.Loop(ctx, node.Listener(broker.DoorNamespaces), s.Logger, func(conn net.Conn) {
			s.background(func(ctx context.Context) { s.namespaces().Answer(ctx, conn) })
		})
	})
}

// runningWorkers is kept with each namespace of a data directory, for its deletion.
type runningWorkers struct{ stop func() }
