package server

func init() {
	addFeature(func(s *Server) error {
		s.Metrics.Disk = s.measureDisk()
		s.Metrics.StoreUp = func() bool { return s.storage.StoreUp() }
		s.Mux.HandleFunc("/metrics", s.serveAPI)
		return nil
	})
}
