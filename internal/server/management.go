package server

import (
	"net/http"
	"time"

	"waybill/internal/broker"
	"waybill/internal/cluster"
	"waybill/internal/door/rabbitapi"
)

// managementAPI is RabbitMQ's, which the HTTP door serves under /api/ and the management door alone.
func (s *Server) managementAPI() http.Handler {
	process := rabbitapi.Process{
		Version: s.Settings.Version, StartedAt: time.Now(), Listeners: s.Addrs(), HasTLS: s.Settings.TLS.Covers, Ready: s.Ready,
		MemoryBytes: int64(s.Settings.Memory), MaxConnections: s.Settings.AMQP.MaxConnections, Disk: s.measureDisk,
	}
	if s.certificate != nil {
		process.CertificateExpiry = func() time.Time {
			current, _ := s.certificate.get(nil) // It keeps the previous one, and never fails.
			return current.Leaf.NotAfter
		}
	}
	var front http.Handler
	config := rabbitapi.Config{
		Directory: s.Directory, Users: s.Users, Accounts: s.accounts, Connections: &s.connections, Logger: s.Logger, Buffers: s.memory.buffers, Process: process,
		Front: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { front.ServeHTTP(w, r) }),
	}
	if s.Settings.Advertise != "" {
		config.Hosts = []string{s.Settings.Advertise}
	}
	api := rabbitapi.New(config)
	// Other nodes are reached by their HTTP door if this one has it, so they need not open the other.
	door := broker.DoorHTTP
	if s.Addr(door) == "" {
		door = broker.DoorManagement
	}
	if s.Addr(door) != "" {
		s.background(api.Run)
	}
	front = s.forwarding(cluster.Frontage{Door: door, NamespaceOf: api.NamespaceOf, WriteError: api.WriteError}, api)
	return front
}

// withManagement adds that API to the HTTP door's other routes.
func withManagement(management, others http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rabbitapi.Serves(r) {
			management.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}
