package server

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/access/auth"
)

func TestMetricsShowOnlyTheCallersNamespaces(t *testing.T) {
	const adminSecret, viewerSecret = "the admin's secret", "the viewer's secret"
	settings := LocalSettings(t.TempDir())
	settings.AdminSecret = adminSecret
	settings.Users = []UserSettings{{Name: "viewer", Secret: viewerSecret, Namespace: "north", Roles: []auth.Role{auth.View}}}
	s, err := Start(t.Context(), settings)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()

	scrape := func(options client.Options) string {
		c, _ := client.New(s.URL(), options)
		defer c.Close()
		if _, err := c.Topic(t.Context(), "waybill.alerts"); err != nil {
			t.Fatalf("a namespace's first request finds no system topic: %v", err)
		}
		response, err := c.Open(t.Context(), http.MethodGet, "/metrics", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text)
	}
	scrape(client.Options{Secret: adminSecret, Namespace: "south"})
	for _, name := range []string{"north", "south"} {
		_, err := s.Directory.Namespace(t.Context(), name)
		succeed(t, err)
	}
	if text := scrape(client.Options{Secret: viewerSecret}); !strings.Contains(text, `"north"`) || strings.Contains(text, `"south"`) {
		t.Errorf("the viewer of north sees:\n%s", text)
	}
	if text := scrape(client.Options{Secret: adminSecret}); !strings.Contains(text, `"north"`) || !strings.Contains(text, `"south"`) {
		t.Errorf("the admin sees:\n%s", text)
	}
}
