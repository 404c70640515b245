package server

func init() {
	provideToAPI(func(s *Server) any { return &s.Metrics })
	addFeature(func(s *Server) error {
		s.Metrics.Disk = s.measureDisk()
		s.Mux.HandleFunc("/metrics", s.serveAPI)
		return nil
	})
}
