package server

import (
	"net/http"
	"testing"

	"waybill/internal/broker"
)

func TestTheManagementPortOpensOnlyWhenAskedAndHasOnlyThatAPI(t *testing.T) {
	wantStatus := func(s *Server, door, path string, want int) {
		t.Helper()
		response, err := http.Get("http://" + s.Addr(door) + path)
		succeed(t, err)
		defer response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s on the %s door gave %d, want %d", path, door, response.StatusCode, want)
		}
	}
	usual, _ := startLocal(t, LocalSettings(t.TempDir()))
	if address := usual.Addr(broker.DoorManagement); address != "" || DefaultSettings().Listen[broker.DoorManagement] != Off {
		t.Errorf("it is open by default, at %q", address)
	}
	wantStatus(usual, broker.DoorHTTP, "/api/exchanges/%2F//bindings/source", http.StatusOK)

	settings := LocalSettings(t.TempDir())
	settings.Listen[broker.DoorManagement] = "127.0.0.1:0"
	asked, _ := startLocal(t, settings)
	wantStatus(asked, broker.DoorManagement, "/api/overview", http.StatusOK)
	wantStatus(asked, broker.DoorManagement, "/v1/topics", http.StatusNotFound)
}
