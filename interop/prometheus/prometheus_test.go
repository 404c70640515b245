// Package prometheus tests the metrics, the rules and the alerts with Prometheus's own programs.
package prometheus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tool(t *testing.T, name string) string {
	path, err := harness.Tool("prometheus", name)
	must(t, err)
	return path
}

func promtool(t *testing.T, input []byte, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tool(t, "promtool"), args...)
	cmd.Stdin = bytes.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %v: %v\n%s", args, err, output)
	}
}

func deployed(t *testing.T, name string) string {
	root, err := harness.RepoRoot()
	must(t, err)
	return filepath.Join(root, "deploy", "prometheus", name)
}

func get(url string) ([]byte, error) {
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

// startOutage gives the subscription "warehouse" one event that its endpoint refuses until repaired.
func startOutage(t *testing.T, w *harness.Waybill) (c *client.Client, repair func()) {
	var repaired atomic.Bool
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !repaired.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(endpoint.Close)
	c, err := client.New(w.URL(), client.Options{})
	must(t, err)
	_, err = c.PutSubscription(t.Context(), client.Subscription{
		Name: "warehouse", Objective: client.Duration(200 * time.Millisecond), Push: &client.Push{URL: endpoint.URL},
		Retry: client.Retry{Max: new(client.Duration(time.Second))},
	})
	must(t, err)
	_, err = c.Enqueue(t.Context(), "warehouse", client.Event{})
	must(t, err)
	return c, func() { repaired.Store(true) }
}

func TestRules(t *testing.T) {
	promtool(t, nil, "test", "rules", deployed(t, "rules_test.yml"))
}

func TestMetricsAreWellFormedAndHaveAllThatTheRulesName(t *testing.T) {
	// The backup has its series even while its archive refuses everything.
	refusing := httptest.NewServer(http.NotFoundHandler())
	defer refusing.Close()
	w := harness.StartForTest(t, harness.Options{Flags: []string{"--archive", "s3://waybill"}, Env: []string{
		"AWS_ENDPOINT_URL=" + refusing.URL, "AWS_ENDPOINT_URL_S3=" + refusing.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	}})
	c, _ := startOutage(t, w)
	_, err := c.PutSource(t.Context(), client.Source{Name: "in", Topic: "waybill.alerts", RabbitMQ: &client.RabbitMQSource{URL: "amqp://" + w.AMQP, Queue: "missing"}})
	must(t, err)
	var metrics []byte
	must(t, w.Await(t.Context(), func() (err error) {
		if metrics, err = get(w.URL() + "/metrics"); err == nil && (!bytes.Contains(metrics, []byte(`class="auth"`)) || !bytes.Contains(metrics, []byte(`kind="oldest_pending_age"`))) {
			return errors.New("no failure is counted, or no alert has fired")
		}
		return err
	}))
	promtool(t, metrics, "check", "metrics")

	rules, err := os.ReadFile(deployed(t, "rules.yml"))
	must(t, err)
	for _, name := range regexp.MustCompile(`waybill_\w+`).FindAllString(string(rules), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).Match(metrics) {
			t.Errorf("the rules name %s, which the server does not export", name)
		}
	}
}

func startAlertmanager(t *testing.T) (url string) {
	dir, address := t.TempDir(), harness.FreeAddr()
	config := filepath.Join(dir, "config.yml")
	must(t, os.WriteFile(config, []byte("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n"), 0o600))
	process, err := harness.StartProcess(exec.Command(tool(t, "prometheus-alertmanager"),
		"--config.file", config, "--storage.path", dir, "--web.listen-address", address, "--cluster.listen-address=",
	), filepath.Join(dir, "log"))
	must(t, err)
	t.Cleanup(process.Kill)
	must(t, process.AwaitPort(t.Context(), address))
	return "http://" + address
}

func TestAnAlertReachesAlertmanagerAndASubscriptionOnceAcrossAKill(t *testing.T) {
	ctx, alertmanager := t.Context(), startAlertmanager(t)
	w := harness.StartForTest(t, harness.Options{Settings: "alerts:\n  interval: 200ms\n  alertmanagers: [" + alertmanager + "]\n"})
	c, repair := startOutage(t, w)
	_, err := c.PutSubscription(ctx, client.Subscription{Name: "on-call", Start: client.Earliest, Bindings: []client.Binding{{Topic: "waybill.alerts"}}})
	must(t, err)

	awaitActive := func(want int) {
		t.Helper()
		must(t, w.Await(ctx, func() error {
			var active []struct{ Labels, Annotations map[string]string }
			body, err := get(alertmanager + "/api/v2/alerts?filter=subscription%3Dwarehouse")
			if err != nil || json.Unmarshal(body, &active) != nil || len(active) != want ||
				want > 0 && !strings.HasPrefix(active[0].Annotations["summary"], "warehouse: past its objective") {
				return errors.Join(err, fmt.Errorf("the active alerts are %s", body))
			}
			if alerts, err := c.Alerts(ctx); err != nil || len(alerts) != want {
				return errors.Join(err, fmt.Errorf("the server lists %v", alerts))
			}
			return nil
		}))
	}
	awaitActive(1)
	w.Kill()
	must(t, w.Restart(ctx))
	awaitActive(1)
	repair()
	awaitActive(0)

	var types []string
	for len(types) < 2 {
		deliveries, err := c.Receive(ctx, "on-call", client.ReceiveOptions{Max: 1, Wait: client.Duration(30 * time.Second)})
		if must(t, err); len(deliveries) == 0 {
			break
		}
		types = append(types, deliveries[0].Type)
		_, err = c.Ack(ctx, "on-call", deliveries[0].Receipt)
		must(t, err)
	}
	if got := strings.Join(types, " "); got != "alert.firing.critical.oldest_pending_age alert.resolved.critical.oldest_pending_age" {
		t.Errorf("the subscription got %s", got)
	}
}
