package userstest

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/server"
	"waybill/internal/store/backup"
)

func restored(t *testing.T, file []byte) (dir string) {
	dir = t.TempDir()
	db := must(server.OpenToRestore(t.Context(), server.LocalSettings(dir), ""))
	must(backup.Restore(t.Context(), db, bytes.NewReader(file), must(backup.Verify(bytes.NewReader(file))), ""))
	ok(t, db.Close())
	return dir
}

func TestBothSecretsWorkAtEveryDoorUntilTheOverlapEnds(t *testing.T) {
	s := start(t, settingsOf(t.TempDir(), rootSecret))
	first := s.add("ann", "", "admin")
	if again := s.add("ann", "", "admin"); again != "" || must(s.root.User(t.Context(), "ann")).Secret != "" {
		t.Error("the secret was shown twice")
	}
	old, renewed := must(s.dialAMQP("ann", first)), must(s.dialAMQP("ann", first))
	second := must(s.root.RotateUserSecret(t.Context(), "ann", client.UserRotation{})).Secret
	s.wantLogins("ann", first, true)
	s.wantLogins("ann", second, true)
	ok(t, renewed.UpdateSecret(second, "rotated"))
	must(old.Channel())

	must(s.root.RotateUserSecret(t.Context(), "ann", client.UserRotation{Secret: second, Overlap: new(client.Duration(200 * time.Millisecond))}))
	s.await("the old secret's connection is closed", old.IsClosed)
	must(renewed.Channel())
	s.wantLogins("ann", first, false)
	s.wantLogins("ann", second, true)

	listed := must(kmsg.NewPtrDescribeUserSCRAMCredentialsRequest().RequestWith(t.Context(), s.kafka(plain.Auth{User: "ann", Pass: second}.AsMechanism())))
	if len(listed.Results) != 1 || listed.Results[0].User != "ann" {
		t.Errorf("Kafka lists %+v", listed.Results)
	}
}

func TestALostRightEndsConnectionsAndLongPolls(t *testing.T) {
	for status, revoke := range map[int]func(s site){
		http.StatusUnauthorized:       func(s site) { ok(s.T, s.root.DeleteUser(s.Context(), "ann")) },
		http.StatusServiceUnavailable: func(s site) { s.add("ann", "", "view") },
	} {
		s := start(t, settingsOf(t.TempDir(), rootSecret))
		secret := s.add("ann", "", "consume")
		s.ask("admin", rootSecret, "PUT /v1/subscriptions/jobs", `{}`, http.StatusOK)
		conn := must(s.dialAMQP("ann", secret))
		must(must(conn.Channel()).Consume("jobs", "", false, false, false, false, nil))
		must(kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), s.kafka(plain.Auth{User: "ann", Pass: secret}.AsMechanism())))
		polled := make(chan error, 1)
		go func() {
			polled <- s.as(secret).Do(t.Context(), http.MethodPost, "/v1/subscriptions/jobs/receive", map[string]any{"wait": "30s"}, nil)
		}()
		isConnected := func(door string) bool {
			return slices.ContainsFunc(must(s.root.Connections(t.Context())), func(c client.Connection) bool { return c.User == "ann" && c.Door == door })
		}
		s.await("the poll waits", func() bool { return isConnected(broker.DoorHTTP) && isConnected(broker.DoorKafka) })
		s.add("ann", "", "consume", "view")
		must(conn.Channel())

		revoke(s)
		s.wantStatus(<-polled, status)
		s.await("the connections are closed", func() bool { return conn.IsClosed() && !isConnected(broker.DoorKafka) })
	}
}

func TestAServerThatHasHadAUserStaysClosed(t *testing.T) {
	dir := t.TempDir()
	s := start(t, settingsOf(dir, ""))
	guest := must(s.dialAMQP("guest", "guest"))
	s.wantStatus(failureOf(s.root.PutUser(t.Context(), client.User{Name: "app", Roles: []string{"publish"}})), http.StatusConflict)
	secret := s.add("ann", "*", "admin")
	s.await("the guest is gone", guest.IsClosed)
	s.wantStatus(failureOf(s.root.Topics(t.Context())), http.StatusUnauthorized)

	copied := start(t, settingsOf(restored(t, s.backUp(s.as(secret))), ""))
	copied.wantLogins("ann", secret, true)
	copied.wantStatus(failureOf(copied.root.Topics(t.Context())), http.StatusUnauthorized)

	ok(t, s.as(secret).DeleteUser(t.Context(), "ann"))
	s.wantLogins("ann", secret, false)
	ok(t, s.Close())
	s = start(t, settingsOf(dir, rootSecret))
	file := s.backUp(s.root)
	ok(t, s.Close())
	for _, dir := range []string{dir, restored(t, file)} {
		s = start(t, settingsOf(dir, ""))
		s.wantStatus(failureOf(s.root.Topics(t.Context())), http.StatusUnauthorized)
	}
}

func TestANewSecretLetsInAUserWhoseOldOneIsInTheSettings(t *testing.T) {
	dir := t.TempDir()
	s := start(t, settingsOf(dir, rootSecret))
	clashing := s.add("ann", "", "admin")
	ok(t, s.Close())
	s = start(t, settingsOf(dir, clashing))
	s.wantLogins("ann", must(s.root.RotateUserSecret(t.Context(), "ann", client.UserRotation{})).Secret, true)
}

func TestAnAdminOfOneNamespaceReachesNoFurther(t *testing.T) {
	s := start(t, settingsOf(t.TempDir(), rootSecret))
	secret, viewer, other := s.add("ann", "shop", "admin"), s.add("vic", "shop", "view"), s.add("oli", "bank", "view")
	for _, c := range []struct {
		request, body string
		status        int
	}{
		{"PUT /v1/users/bob", `{"roles": ["Publish"], "grants": [{"may": ["view"], "topics": ["a*"]}]}`, 200},
		{"PUT /v1/users/bob", `{"roles": null}`, 200},
		{"PUT /v1/users/bob", `{"namespace": "bank"}`, 403},
		{"PUT /v1/users/ann", `{"namespace": "*"}`, 403},
		{"PUT /v1/users/oli", `{"namespace": "shop"}`, 403},
		{"PUT /v1/users/admin", `{"roles": ["view"]}`, 403},
		{"POST /v1/users/oli/rotate", ``, 403},
		{"GET /v1/users/oli", ``, 404},
		{"DELETE /v1/users/oli", ``, 404},
		{"PUT /v1/users/eve", `{"roles": ["view"], "secret": "` + other + `"}`, 409},
		{"PUT /v1/users/eve", `{}`, 422},
		{"PUT /v1/users/eve", `{"roles": ["root"]}`, 422},
		{"PUT /v1/users/a:b", `{"roles": ["view"]}`, 422},
		{"POST /v1/users/bob/rotate", `{"overlap": "forever"}`, 422},
		{"POST /v1/users/bob/rotate", ``, 200},
	} {
		s.ask("ann", secret, c.request, c.body, c.status)
	}
	s.wantIn(s.ask("ann", secret, "GET /v1/users/bob", "", 200), `"namespace":"shop","roles":[],"grants":[{"may":["view"],"topics":["a*"]}]`)
	s.ask("vic", viewer, "GET /v1/users", "", 403)
	s.ask("admin", rootSecret, "DELETE /v1/users/admin", "", 409)

	actions := s.ask("ann", secret, "GET /v1/actions", "", 200)
	got := fmt.Sprint(regexp.MustCompile(`"action":"\w+","subject":"user \w+"`).FindAllString(actions, -1))
	if got = strings.NewReplacer(`"action":`, "", `,"subject":"user`, "", `"`, "").Replace(got); got != "[rotate bob update bob create bob create vic create ann]" {
		t.Errorf("the actions are %s", got)
	}
	if strings.Contains(actions, secret) || strings.Contains(s.ask("vic", viewer, "GET /v1/actions", "", 200), "bob") {
		t.Error("the action log shows too much")
	}
}

func TestFailedLoginsAreSlowedAtEveryDoorAndLockNobodyOut(t *testing.T) {
	s := start(t, settingsOf(t.TempDir(), rootSecret))
	// Each door must count, for the sixth failure is the first that waits.
	s.wantLogins("admin", "wrong", false)
	began := time.Now()
	s.ask("admin", "", "POST /sign-in", "user=admin&secret=wrong", http.StatusUnauthorized)
	if waited := time.Since(began); waited < 100*time.Millisecond {
		t.Errorf("refused after %v", waited)
	}
	s.wantLogins("admin", rootSecret, true)
}

func TestTheDashboardManagesUsers(t *testing.T) {
	s := start(t, settingsOf(t.TempDir(), rootSecret))
	post := func(form string, status int) string { return s.ask("admin", rootSecret, "POST /user", form, status) }
	const first, second = "the-first-long-secret", "the-second-long-secret"
	s.wantIn(s.ask("admin", rootSecret, "GET /user", "", 200), "Create the user")
	for range 2 {
		s.wantIn(post("do=create&name=ann&role=view&may.0=publish&topics.0=a*%0D%0Ab&next_secret="+first, 200), first)
	}
	s.wantIn(post("do=create&name=ann&role=admin&next_secret="+second, 409), "already a user")
	s.wantIn(s.ask("admin", rootSecret, "GET /users", "", 200), "publish on topics a*, b")
	s.ask("ann", first, "GET /users", "", 403)
	s.ask("ann", first, "GET /user", "", 403)
	for range 2 {
		s.wantIn(post("do=rotate&name=ann&overlap=1h&next_secret="+second, 200), second, "stops working")
	}
	session := must(s.Users.Bearer(first)).Session(time.Now().Add(time.Hour))
	must(s.Users.Session(session, time.Now()))
	s.wantIn(post("do=save&name=ann&role=consume", 200), "Saved.", `value="consume" checked`)
	s.wantIn(post("do=delete&name=ann&sure=on", 200), "Deleted.")
	if _, err := s.Users.Session(session, time.Now()); err == nil {
		t.Error("the session outlived its user")
	}
}

func TestRabbitMQsUsersAreTheSameUsers(t *testing.T) {
	s := start(t, settingsOf(t.TempDir(), rootSecret))
	api := func(request, body string, status int) string {
		t.Helper()
		return s.ask("admin", rootSecret, strings.Replace(request, " ", " /api/", 1), body, status)
	}
	api("PUT vhosts/shop", `{}`, 201)
	api("PUT users/ann", `{"password": "short", "tags": ""}`, 201)
	api("PUT users/bob", `{"password": "short", "tags": "management"}`, 201)
	s.wantIn(api("GET users/without-permissions", "", 200), "ann")
	api("PUT permissions/shop/ann", `{"configure": "^ann\\.", "write": "^(ann\\..*|orders)$", "read": ".*"}`, 201)
	s.wantIn(api("GET permissions/shop/ann", "", 200), `"configure":"^ann\\."`)
	const rights = `"namespace":"shop","roles":["consume"],"grants":[{"may":["manage"],"topics":["ann.*"],"subscriptions":["ann.*"]},{"may":["publish"],"topics":["ann.*","orders"]}]`
	s.wantIn(s.ask("admin", rootSecret, "GET /v1/users/ann", "", 200), rights)
	s.ask("ann", "short", "PUT /api/queues/shop/ann.jobs", `{}`, 201)
	s.ask("ann", "short", "PUT /api/queues/shop/jobs", `{}`, 401)
	s.wantStatus(failureOf(s.as("short").Topics(t.Context())), http.StatusUnauthorized)

	s.wantIn(api("PUT permissions/%2F/ann", `{"configure": "", "write": "", "read": ".*"}`, 400), "second virtual host")
	s.wantIn(api("PUT permissions/shop/ann", `{"configure": "", "write": "^\\d+$", "read": ""}`, 400), "write")
	s.wantIn(api("PUT permissions/shop/ann", `{"configure": ".*", "write": "", "read": ""}`, 400), "configure")
	s.wantIn(api("PUT users/ann", `{"tags": "policymaker"}`, 400), "policymaker")

	exported := api("GET definitions", "", 200)
	if strings.Contains(exported, "short") {
		t.Error("a password was exported")
	}
	api("POST users/bulk-delete", `{"users": ["ann", "bob"]}`, 204)
	api("DELETE users/ann", "", 404)
	api("POST definitions", exported, 204)
	s.wantIn(s.ask("admin", rootSecret, "GET /v1/users/ann", "", 200), rights)

	digest := sha256.Sum256([]byte("saltold password"))
	hash := base64.StdEncoding.EncodeToString(append([]byte("salt"), digest[:]...))
	s.wantIn(api("POST definitions", `{"users": [{"name": "cy", "password_hash": "`+hash+`", "tags": []}, {"name": "di", "password": "x", "tags": ["impersonator"]}],
		"permissions": [{"user": "cy", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}]}`, 400), "user di", "impersonator")
	must(must(must(s.dialAMQP("cy", "old password")).Channel()).QueueDeclare("jobs", true, false, false, false, nil))
	s.ask("cy", hash, "GET /api/whoami", "", 401)
	api("DELETE permissions/%2F/cy", "", 204)
	s.ask("cy", "old password", "GET /api/queues", "", 401)
}
