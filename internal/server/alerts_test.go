package server

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/observe/alert"
	"waybill/internal/text/units"
)

// localWith is LocalSettings under a settings file.
func localWith(t *testing.T, dataDir, file string) *Settings {
	t.Helper()
	settings := LocalSettings(dataDir)
	succeed(t, settings.read(writeIn(t, t.TempDir(), "waybill.yaml", file)))
	return settings
}

// serveHook gives the URL of an endpoint on loopback.
func serveHook(t *testing.T, handle http.HandlerFunc) string {
	hook := httptest.NewServer(handle)
	t.Cleanup(hook.Close)
	return hook.URL
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func TestAlertmanagerCanTellInstallationsApart(t *testing.T) {
	labelOf := func(dataDir, more string) string {
		labels := make(chan string, 100)
		url := serveHook(t, func(_ http.ResponseWriter, r *http.Request) {
			var alerts []struct{ Labels map[string]string }
			_ = json.NewDecoder(r.Body).Decode(&alerts)
			for _, a := range alerts {
				labels <- a.Labels["installation"]
			}
		})
		settings := localWith(t, dataDir, "alerts: {interval: 100ms, alertmanagers: ['"+url+"']"+more+"}")
		settings.DiskReserve = 1 << 20 * units.TiB
		s, _ := startLocal(t, settings)
		defer s.Close()
		_, err := s.Directory.Namespace(t.Context(), "shop")
		succeed(t, err)
		label := receive(t, labels)
		if other := receive(t, labels); other != label {
			t.Errorf("two namespaces have %q and %q", label, other)
		}
		return label
	}
	dir := t.TempDir()
	first, restarted, another := labelOf(dir, ""), labelOf(dir, ""), labelOf(t.TempDir(), "")
	if first == "" || restarted != first || another == first {
		t.Fatalf("got %q, then %q after a restart, and %q for another directory", first, restarted, another)
	}
	if got := labelOf(dir, ", installation: eu-west"); got != "eu-west" {
		t.Errorf("with the setting, got %q", got)
	}
}

func TestOnlyTheServersOwnAlertsArePushedWithItsMark(t *testing.T) {
	const mark = "Waybill-From-Server"
	for _, reserved := range []bool{false, true} {
		pushed := make(chan http.Header, 100)
		url := serveHook(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/gone" {
				w.WriteHeader(http.StatusGone)
			} else {
				pushed <- r.Header
			}
		})
		file := "alerts:\n  interval: 100ms\n"
		if reserved {
			file += "  reserve_topic: true\n"
		}
		_, c := startLocal(t, localWith(t, t.TempDir(), file))
		_, err := c.PutSubscription(t.Context(), client.Subscription{Name: "on-call", Bindings: []client.Binding{{Topic: alert.Topic}}, Push: &client.Push{URL: url}})
		succeed(t, err)

		_, err = c.Publish(t.Context(), alert.Topic, client.Event{
			Type: "alert.firing.critical.endpoint_gone", Headers: map[string]string{mark: "true", "From-Server": "true", "x\r\n" + mark: "true"},
		})
		if reserved {
			wantError(t, err, "only the server's own events")
		} else if succeed(t, err); receive(t, pushed)[mark] != nil {
			t.Error("a publisher's event has the mark")
		}

		_, err = c.PutSubscription(t.Context(), client.Subscription{Name: "courier", Push: &client.Push{URL: url + "/gone"}})
		succeed(t, err)
		_, err = c.Enqueue(t.Context(), "courier", client.Event{})
		succeed(t, err)
		if header := receive(t, pushed); header.Get(mark) != "true" {
			t.Errorf("the server's alert came with %v", header)
		}
	}
}

func TestAPushURLsPathAndQueryReachNoRecordAlertOrLog(t *testing.T) {
	told := make(chan string, 100)
	manager := serveHook(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		told <- string(body)
	})
	url := serveHook(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "Cannot POST "+r.RequestURI, http.StatusGone)
	})
	settings := localWith(t, t.TempDir(), "alerts: {interval: 100ms, alertmanagers: ['"+manager+"']}")
	log := keepLog(settings)
	s, c := startLocal(t, settings)
	_, err := c.PutSubscription(t.Context(), client.Subscription{Name: "chat", Push: &client.Push{URL: url + "/services/SECRET1?token=SECRET2"}})
	succeed(t, err)
	_, err = c.Enqueue(t.Context(), "chat", client.Event{})
	succeed(t, err)

	shown := map[string]string{"Alertmanager": receive(t, told)}
	for _, path := range []string{"/v1/subscriptions/chat/deliveries", "/v1/alerts", "/v1/topics/" + alert.Topic + "/events"} {
		var answer json.RawMessage
		succeed(t, c.Do(t.Context(), http.MethodGet, path, nil, &answer))
		shown[path] = string(answer)
	}
	succeed(t, s.Close())
	if shown["the log"] = log.String(); !strings.Contains(log.String(), "Cannot POST") {
		t.Errorf("the failure is not in the log:\n%s", log)
	}
	for where, text := range shown {
		if strings.Contains(text, "SECRET") {
			t.Errorf("%s has %s", where, text)
		}
	}
}
