package server

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/text/units"
)

func writeIn(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	succeed(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSettingsAreLayered(t *testing.T) {
	dir := t.TempDir()
	writeIn(t, dir, "secret", "\ufeffs3cret\r\n")
	path := writeIn(t, dir, "waybill.yaml", `
store: postgres://file
advertise: file
listen: {http: off}
log: {level: warn}
cache_size: 16MiB
shutdown_timeout: 1m
users: [{name: app, secret_file: secret, roles: [Publish, view]}]
`)
	t.Setenv("WAYBILL_ADVERTISE", "variable")
	t.Setenv("WAYBILL_HTTP", "1")
	t.Setenv(AdminSecretVariable, "first")
	s, err := LoadSettings(path, map[string]string{"http": "2", "data": "flag"})
	succeed(t, err)
	if s.Store != "" || s.Data != "flag" || s.Advertise != "variable" || s.Listen["http"] != "2" ||
		s.Log.Level != slog.LevelWarn || s.CacheSize != 16*units.MiB || s.ShutdownTimeout != time.Minute {
		t.Errorf("got %+v", s)
	}

	users, err := s.loadUsers()
	succeed(t, err)
	if app, err := users.Basic("app", "s3cret"); err != nil || app.Roles != auth.Publish|auth.View {
		t.Errorf("app: %v, %v", app, err)
	}
	if admin, err := users.Basic("admin", "first"); err != nil || admin.Namespace != auth.AllNamespaces {
		t.Errorf("admin: %v, %v", admin, err)
	}
}

func TestBadSettingsGiveLineAndField(t *testing.T) {
	const app = "users:\n- name: app\n  roles: view\n"
	for text, want := range map[string]string{
		"\nlisten:\n  htpp: off":             `:3: listen.htpp: unknown door "htpp"`,
		"listen:\n  http: 70000":             `:2: listen.http: "70000" is not an address`,
		"data: a\nstore: postgres://b":       ":2: store: give a data directory or a store, not both",
		"log: {format: xml}":                 `:1: log: unknown log format "xml"`,
		"tls: {doors: [web]}":                `:1: tls: unknown door "web"`,
		"disk_reserve: lots":                 `:1: disk_reserve: "lots" is not a size`,
		"users:\n- roles: [view, write]":     `:2: users[0].roles[1]: unknown role "write"`,
		app:                                  ":2: users[0]: give exactly one of secret",
		app + "  secret_env: NOT_SET_AT_ALL": ":2: users[0]: the variable NOT_SET_AT_ALL is not set",
		app + "  secret_file: absent":        "absent: no such file",
		app + "  secret: hunter2\n" + strings.TrimPrefix(app, "users:\n") + "  secret: hunter2": `:5: users[1]: user "app": the name is used twice`,
	} {
		s, err := LoadSettings(writeIn(t, t.TempDir(), "waybill.yaml", text), nil)
		if err == nil {
			_, err = s.loadUsers()
		}
		wantError(t, err, want)
	}
}
