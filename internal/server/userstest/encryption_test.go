package userstest

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/encryption"
	"waybill/internal/door/sns/snstest"
	"waybill/internal/server"
	"waybill/internal/store"
)

// storedIn returns every value of a closed data directory, which is also what its backup holds.
func storedIn(t *testing.T, dir string) (all []byte) {
	db := must(server.OpenToRead(t.Context(), server.LocalSettings(dir)))
	defer db.Close()
	for _, name := range must(db.Namespaces()) {
		ok(t, store.Walk(t.Context(), must(db.Snapshot(t.Context(), name)), func(rows []store.Row) error {
			for _, row := range rows {
				all = append(all, row.Value...)
			}
			return nil
		}))
	}
	return all
}

func TestSecretsAreEncryptedAndTheKeyCanChange(t *testing.T) {
	dir, first, second := t.TempDir(), strings.Repeat("1", 32), strings.Repeat("2", 32)
	under := func(dir, key string, previous ...string) *server.Settings {
		settings := settingsOf(dir, rootSecret)
		settings.Encryption.Key = key
		for _, old := range previous {
			settings.Encryption.PreviousKeys = append(settings.Encryption.PreviousKeys, server.KeySettings{Key: old})
		}
		return settings
	}
	s := start(t, under(dir, ""))
	secret := s.add("ann", "", "view")
	// Nothing is published, so the endpoint, which is this server, is never called.
	s.ask("admin", rootSecret, "PUT /v1/subscriptions/hook", `{"push": {"url": "`+s.URL()+`/hook", "secret": "whsec_c2lnbmluZy1zZWNyZXQtb2YtYS1ob29r", "headers": {"X-Key": "header-value"}}}`, http.StatusOK)
	partner := httptest.NewTLSServer(http.NotFoundHandler())
	defer partner.Close()
	own := partner.TLS.Certificates[0]
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(own.PrivateKey))}))
	keyLine := strings.Fields(key)[5]
	must(s.root.PutSubscription(t.Context(), client.Subscription{Name: "partner", Push: &client.Push{
		URL: partner.URL, OAuth2: &client.OAuth2{TokenURL: partner.URL, ClientID: "id", ClientSecret: "client-secret"},
		TLS: &client.TLS{Cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]})), Key: key},
	}}))
	for _, path := range []string{
		"/v1/subscriptions", "/v1/subscriptions/partner", "/v1/subscriptions/partner/diagnosis", "/v1/status", "/v1/actions", "/api/queues", "/api/definitions",
	} {
		if text := s.ask("admin", rootSecret, "GET "+path, "", http.StatusOK); strings.Contains(text, keyLine) || strings.Contains(text, "client-secret") {
			t.Errorf("%s shows a secret: %s", path, text)
		}
	}
	s.ask("admin", rootSecret, "PUT /v1/topics/in", `{}`, http.StatusOK)
	s.ask("admin", rootSecret, "PUT /v1/sources/old", `{"topic": "in", "paused": true, "rabbitmq": {"url": "amqp://u:url-password@`+s.Addr(broker.DoorAMQP)+`", "queue": "q"}}`, http.StatusOK)
	session := &snstest.Session{T: t, Client: snstest.GoSDK("http://"+s.Addr(broker.DoorSQS), "admin", rootSecret, nil), Patience: patience}
	topic := snstest.Topic{Session: session, ARN: session.SNS("CreateTopic", map[string]any{"Name": "news"}).Text("TopicArn")}
	queue := session.QueueNamed("inbox")
	topic.Subscribe(queue, nil)
	topic.Publish("signed")
	queue.Take(1)
	ok(t, s.Close())

	wantPlain := func(dir string, plain bool) {
		t.Helper()
		stored := storedIn(t, dir)
		for _, text := range []string{secret, "header-value", "url-password", "whsec_", "PRIVATE KEY", keyLine, "client-secret"} {
			if bytes.Contains(stored, []byte(text)) != plain {
				t.Errorf("%s is stored plain: %v", text, !plain)
			}
		}
	}
	wantWhole := func(settings *server.Settings) (file []byte) {
		t.Helper()
		s := start(t, settings)
		s.wantIn(s.ask("ann", secret, "GET /v1/subscriptions/hook", "", http.StatusOK), "X-Key")
		file = s.backUp(s.root)
		ok(t, s.Close())
		return file
	}
	wantRefusal := func(settings *server.Settings) {
		t.Helper()
		if _, err := server.Start(t.Context(), settings); !errors.Is(err, encryption.ErrKey) {
			t.Fatalf("the start gave %v", err)
		}
	}
	wantPlain(dir, true)
	ok(t, start(t, under(dir, first)).Close()) // It stops before it has scrubbed the files.
	s = start(t, under(dir, first))
	s.await("no file holds a plain secret", func() bool {
		return !slices.ContainsFunc(must(filepath.Glob(filepath.Join(dir, "*"))), func(path string) bool {
			content, _ := os.ReadFile(path) // It may have been removed meanwhile.
			return bytes.Contains(content, []byte(secret)) || bytes.Contains(content, []byte("header-value"))
		})
	})
	ok(t, s.Close())
	copied := restored(t, wantWhole(under(dir, first)))
	wantPlain(dir, false)
	wantPlain(copied, false)
	wantRefusal(under(copied, ""))
	wantRefusal(under(copied, second))
	wantWhole(under(copied, second, first))
	wantRefusal(under(copied, first))
	wantWhole(under(copied, second))
	wantWhole(under(copied, "", second))
	wantPlain(copied, true)
	wantWhole(under(copied, ""))
}
