package server

import (
	"waybill/internal/cluster"
	"waybill/internal/dashboard"
)

func init() {
	addFeature(func(s *Server) error {
		if s.Addr(httpDoorName) == "" {
			return nil
		}
		pages := dashboard.New(dashboard.Config{Directory: s.Directory, Users: s.Users, Logger: s.Logger, Hosts: s.httpGuard().Hosts, Sources: &s.sources})
		s.Mux.Handle("/", s.forwarding(cluster.Frontage{Door: httpDoorName, NamespaceOf: pages.NamespaceOf, WriteError: pages.WriteError}, pages))
		s.Go(pages.Run)
		return nil
	})
}
