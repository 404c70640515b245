package server

import (
	"fmt"
	"net/http"
)

// The probes need no credentials, so they say nothing about what is wrong; the log does.
func init() {
	addFeature(func(s *Server) error {
		s.Mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
		s.Mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
			if s.Ready() != nil {
				writeUnavailable(w, "the server is stopping, or its store is unavailable")
				return
			}
			fmt.Fprintln(w, "ok")
		})
		return nil
	})
}

func writeUnavailable(w http.ResponseWriter, detail string) {
	w.Header().Set("Retry-After", "1")
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(http.StatusServiceUnavailable)
	fmt.Fprintf(w, `{"title":"Service Unavailable","status":503,"detail":%q}`+"\n", detail)
}
