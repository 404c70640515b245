package server

import (
	"net/http"
	"testing"

	"waybill/internal/broker"
)

func wantStatusOn(t *testing.T, s *Server, door, path string, want int) {
	t.Helper()
	response, err := http.Get("http://" + s.Addr(door) + path)
	succeed(t, err)
	defer response.Body.Close()
	if response.StatusCode != want {
		t.Errorf("%s on the %s door gave %d, want %d", path, door, response.StatusCode, want)
	}
}

func TestHealthChecksKnowTheCertificate(t *testing.T) {
	settings := LocalSettings(t.TempDir())
	// It lasts an hour.
	settings.TLS, _ = writeCertificate(t, t.TempDir())
	settings.TLS.Doors = []string{broker.DoorAMQP}
	s, _ := startLocal(t, settings)
	for check, want := range map[string]int{
		"certificate-expiration/0/days": http.StatusOK, "certificate-expiration/1/days": http.StatusServiceUnavailable,
		"protocol-listener/amqps": http.StatusOK, "protocol-listener/amqp": http.StatusServiceUnavailable,
	} {
		wantStatusOn(t, s, broker.DoorHTTP, "/api/health/checks/"+check, want)
	}
}

func TestTheManagementPortOpensOnlyWhenAskedAndHasOnlyThatAPI(t *testing.T) {
	usual, _ := startLocal(t, LocalSettings(t.TempDir()))
	if address := usual.Addr(broker.DoorManagement); address != "" || DefaultSettings().Listen[broker.DoorManagement] != Off {
		t.Errorf("it is open by default, at %q", address)
	}
	wantStatusOn(t, usual, broker.DoorHTTP, "/api/exchanges/%2F//bindings/source", http.StatusOK)

	settings := LocalSettings(t.TempDir())
	settings.Listen[broker.DoorManagement] = "127.0.0.1:0"
	asked, _ := startLocal(t, settings)
	wantStatusOn(t, asked, broker.DoorManagement, "/api/overview", http.StatusOK)
	wantStatusOn(t, asked, broker.DoorManagement, "/v1/topics", http.StatusNotFound)
}
