package server

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/broker/global"
	"waybill/internal/observe/alert"
	"waybill/internal/store/archive/archivetest"
	"waybill/internal/store/archive/faulty"
	"waybill/internal/store/backup"
	"waybill/internal/store/continuous"
)

func backedUpSettings(t *testing.T, s3 *archivetest.Server) *Settings {
	settings := LocalSettings(t.TempDir())
	settings.Archive, settings.ArchiveAccess = archivetest.URL, s3.Access
	settings.Alerts.Interval, settings.Backup.MaxLag = 100*time.Millisecond, 2*time.Second
	return settings
}

func awaitAlert(t *testing.T, c *client.Client, kind string, isFiring bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		alerts, err := c.Alerts(t.Context())
		if succeed(t, err); slices.ContainsFunc(alerts, func(a client.Alert) bool { return a.Kind == kind }) == isFiring {
			return
		}
	}
	t.Fatalf("%s never came to be firing: %v", kind, isFiring)
}

func wantInPage(t *testing.T, url, pattern string) {
	t.Helper()
	reply, err := http.Get(url)
	succeed(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	if succeed(t, err); !regexp.MustCompile(pattern).Match(page) {
		t.Errorf("%s lacks %s", url, pattern)
	}
}

func TestBackupLagIsAnAlertAndAStopShipsTheRest(t *testing.T) {
	t.Parallel()
	ctx, s3 := t.Context(), archivetest.Start(t)
	s3.Set(faulty.Down)
	s, c := startLocal(t, backedUpSettings(t, s3))
	awaitAlert(t, c, alert.BackupLag, true)
	wantInPage(t, s.URL()+"/metrics", `waybill_backup_lag_seconds ([2-9]|\d\d)`)
	if status, err := c.Status(ctx); err != nil || status.Backup == nil || status.Backup.LagSeconds < 2 {
		t.Errorf("the status is %+v, %v", status.Backup, err)
	}
	s3.Set(faulty.None)
	awaitAlert(t, c, alert.BackupLag, false)
	succeed(t, s.global.Update(ctx, func(change *global.Change) error { change.Put("test", "name", []byte("value")); return nil }))
	_, err := c.PutTopic(ctx, client.Topic{Name: "orders"})
	succeed(t, err)
	succeed(t, s.Close())

	settings := LocalSettings(t.TempDir())
	point, err := continuous.Find(ctx, s3.Open(), "", time.Time{})
	succeed(t, err)
	db, err := OpenToRestore(ctx, settings, "")
	succeed(t, err)
	succeed(t, errors.Join(backup.MarkUnfinished(ctx, db), db.Close()))
	_, err = Start(ctx, settings)
	wantError(t, err, "run the restore again")
	db, err = OpenToRestore(ctx, settings, "")
	succeed(t, err)
	_, err = point.Restore(ctx, db, "", func(int64) {})
	succeed(t, err)
	succeed(t, db.Close())
	_, err = OpenToRestore(ctx, settings, "")
	wantError(t, err, "it holds a server's stored settings")
	s, c = startLocal(t, settings)
	if _, err := c.Topic(ctx, "orders"); err != nil || string(s.global.View().Get("test", "name")) != "value" {
		t.Errorf("the restored server lacks its topic or its documents: %v", err)
	}
}

func TestANewEncryptionKeyEndsNoRestorePoint(t *testing.T) {
	t.Parallel()
	ctx, s3 := t.Context(), archivetest.Start(t)
	settings := backedUpSettings(t, s3)
	s, c := startLocal(t, settings)
	_, err := c.PutSubscription(ctx, client.Subscription{Name: "hook", Push: &client.Push{URL: "http://127.0.0.1/unused"}})
	succeed(t, errors.Join(err, s.backup.Cut(ctx)))
	before := time.Now()
	succeed(t, s.Close())

	settings.Encryption.Key = strings.Repeat("k", 32)
	s, _ = startLocal(t, settings)
	s.scrubFiles(ctx)
	_, err = continuous.Find(ctx, s3.Open(), "", before)
	succeed(t, err)
}

func TestWithNoOutboundNothingLeavesAndNothingIsLost(t *testing.T) {
	ctx, s3 := t.Context(), archivetest.Start(t)
	var requests atomic.Int32
	pushed := make(chan struct{}, 100)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.URL.Path == "/hook" {
			pushed <- struct{}{}
		}
	}))
	defer elsewhere.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", elsewhere.URL)
	settings := backedUpSettings(t, s3)
	settings.NoOutbound, settings.TraceByEnvironment, settings.Alerts.Alertmanagers = true, true, []string{elsewhere.URL}
	s, c := startLocal(t, settings)
	_, err := c.PutTopic(ctx, client.Topic{Name: "orders"})
	succeed(t, err)
	succeed(t, c.Do(ctx, http.MethodPut, "/v1/subscriptions/partner", map[string]any{
		"bindings": []client.Binding{{Topic: "orders"}}, "objective": "1s", "push": client.Push{URL: elsewhere.URL + "/hook"},
	}, nil))
	var source client.Source
	succeed(t, c.Do(ctx, http.MethodPut, "/v1/sources/upstream", map[string]any{
		"topic": "orders", "rabbitmq": map[string]any{"url": "amqp://" + elsewhere.Listener.Addr().String(), "queue": "q"},
	}, &source))
	_, err = c.Publish(ctx, "orders", client.Event{Body: []byte("waits")})
	succeed(t, err)
	_, err = c.TestPush(ctx, "partner", client.TestEvent{})
	wantError(t, err, "sends no pushes")
	awaitAlert(t, c, alert.OldestPendingAge, true)
	wantInPage(t, s.URL()+"/v1/sources/upstream", `"state":\s*"paused"`)
	wantInPage(t, s.URL()+"/", "--no-outbound")
	if status, err := c.Status(ctx); err != nil || !status.NoOutbound || status.Backup != nil || status.Subscriptions[0].Attempts > 0 {
		t.Errorf("the status is %+v, %v", status, err)
	}
	succeed(t, c.Do(ctx, http.MethodDelete, "/v1/sources/upstream", nil, nil))
	if succeed(t, s.Close()); requests.Load() > 0 || len(s3.Objects()) > 0 {
		t.Errorf("%d requests were sent, and %d objects stored", requests.Load(), len(s3.Objects()))
	}

	s, _ = startLocal(t, LocalSettings(settings.Data))
	<-pushed
	succeed(t, s.Close())
}
