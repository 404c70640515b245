package server

func init() {
	addFeature(func(s *Server) error {
		s.Metrics.Disk = s.measureDisk()
		s.Mux.HandleFunc("/metrics", s.serveAPI)
		return nil
	})
}
