package sdk

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

// signed is a push as the Standard Webhooks scheme and docs/push.md describe it.
func signed(t *testing.T, endpoint, key, body, secret string, at time.Time) *http.Request {
	digest := sha256.Sum256([]byte(key))
	id, timestamp := fmt.Sprintf("msg_%x", digest[:16]), strconv.FormatInt(at.Unix(), 10)
	signingKey, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	check(t, err)
	mac := hmac.New(sha256.New, signingKey)
	mac.Write([]byte(id + "." + timestamp + "." + body))
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, endpoint, strings.NewReader(body))
	check(t, err)
	r.Header = http.Header{
		"Idempotency-Key": {key}, "Webhook-Id": {id}, "Webhook-Timestamp": {timestamp}, "Waybill-Key": {"ada"}, "Content-Type": {"application/json"},
		"Webhook-Signature": {"v1,b3RoZXI= v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	return r
}

func answerTo(t *testing.T, r *http.Request) (status int, duplicate bool) {
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Error(err)
		return 0, false
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Header.Get("Waybill-Duplicate") == "true"
}

// The applications are the ones that the docs show.
func TestPushesTakeEffectOnce(t *testing.T) {
	t.Parallel()
	postgres, err := peers.StartPostgres(t.Context())
	check(t, err)
	t.Cleanup(func() { check(t, postgres.Close()) })
	env, err := PythonEnv()
	check(t, err)
	dir, err := nodeProject()
	check(t, err)

	for name, framework := range map[string]struct {
		page, language string
		serve, keys    []string
	}{
		"FastAPI": {
			"python.md", "python", []string{tool(t, "python/bin/uvicorn"), "app:app", "--host", "127.0.0.1", "--port", "8080"},
			[]string{tool(t, "python/bin/python"), "drivers/keys.py"},
		},
		"Express": {"typescript.md", "js", []string{"node", "app.mjs"}, []string{"node", filepath.Join(dir, "keys.mjs")}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database, err := postgres.NewDatabase(t.Context())
			check(t, err)
			env := append([]string{"DATABASE_URL=" + database, "PUSH_SECRET=\ufeff" + pushSecret + "\r\n"}, env...)
			port := strconv.Itoa(harness.FreePort())
			onPort := strings.NewReplacer("8080", port).Replace

			app := firstBlock(t, framework.page, "Taking pushes", framework.language)
			check(t, os.WriteFile(filepath.Join(dir, app.fileName()), []byte(onPort(app.text)), 0o600))
			serve := exec.Command(framework.serve[0], framework.serve[1:]...)
			serve.Dir, serve.Env, serve.Args[len(serve.Args)-1] = dir, env, onPort(serve.Args[len(serve.Args)-1])
			process, err := harness.StartProcess(serve, filepath.Join(t.TempDir(), "log"))
			check(t, err)
			defer process.Kill()
			check(t, process.AwaitPort(t.Context(), "127.0.0.1:"+port))
			takesEffectOnce(t, "http://127.0.0.1:"+port, database)

			keys := exec.CommandContext(t.Context(), framework.keys[0], framework.keys[1:]...)
			keys.Env = env
			if out, err := keys.CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", keys, err, out)
			}
		})
	}
}

func takesEffectOnce(t *testing.T, app, database string) {
	s, endpoint := newScene(t, nil), app+"/hook"
	db, err := pgx.Connect(t.Context(), database)
	check(t, err)
	defer db.Close(t.Context())
	rows := func() (count int) {
		check(t, db.QueryRow(t.Context(), "SELECT count(*) FROM parcels WHERE customer = 'ada'").Scan(&count))
		return count
	}
	link := startProxy(t, app)
	s.pushTo(link.url + "/hook")

	// With no table the handler fails after its key is stored, and the key must go with it.
	s.publish(event{Key: []byte("ada"), Body: []byte(`{ "to":  "Oslo" }`), ContentType: "application/json"})
	eventually(t, "an attempt has failed", func() bool { return s.stats().Failures["rejected"] > 0 })
	_, err = db.Exec(t.Context(), "CREATE TABLE parcels (customer text, label text)")
	check(t, err)
	s.awaitDelivered(1)
	s.want("rows after a failure", rows(), 1)

	link.spoilNext("hook", loseTheAnswer)
	s.publish(event{Key: []byte("ada"), Body: []byte("second")})
	s.awaitDelivered(2)
	s.want("rows and duplicates after a lost answer", []int{rows(), int(s.stats().Duplicates)}, []int{2, 1})

	var repeats sync.WaitGroup
	var duplicates atomic.Int32
	for range 8 {
		r := signed(t, endpoint, "event:work", "third", pushSecret, time.Now())
		repeats.Go(func() {
			if status, duplicate := answerTo(t, r); status == http.StatusNoContent && duplicate {
				duplicates.Add(1)
			}
		})
	}
	repeats.Wait()
	s.want("rows and duplicates after eight at once", []int{rows(), int(duplicates.Load())}, []int{3, 7})

	with := func(header, value string) *http.Request {
		r := signed(t, endpoint, "new:work", "body", pushSecret, time.Now())
		r.Header.Set(header, value)
		return r
	}
	for what, r := range map[string]*http.Request{
		"no signature":             with("Webhook-Signature", ""),
		"another body's signature": with("Webhook-Signature", signed(t, endpoint, "new:work", "other", pushSecret, time.Now()).Header.Get("Webhook-Signature")),
		"a signature of no form":   with("Webhook-Signature", "v1,é"),
		"another idempotency key":  with("Idempotency-Key", "other:work"),
		"a timestamp of no form":   with("Webhook-Timestamp", "NaN"),
		"another secret":           signed(t, endpoint, "new:work", "body", "whsec_b3RoZXI=", time.Now()),
		"an old timestamp":         signed(t, endpoint, "new:work", "body", pushSecret, time.Now().Add(-7*time.Minute)),
		"a future timestamp":       signed(t, endpoint, "new:work", "body", pushSecret, time.Now().Add(7*time.Minute)),
	} {
		status, _ := answerTo(t, r)
		s.want(what, status, http.StatusUnauthorized)
	}
	s.want("rows after what was refused", rows(), 3)
}
