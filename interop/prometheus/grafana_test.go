package prometheus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/harness"
)

// startPrometheus scrapes one server, every second.
func startPrometheus(t *testing.T, target string) (url string) {
	dir, address := t.TempDir(), harness.FreeAddr()
	config := filepath.Join(dir, "config.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil,
		"scrape_configs: [{job_name: waybill, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]\n", target), 0o600))
	process, err := harness.StartProcess(exec.Command(tool(t, "prometheus"),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address,
	), filepath.Join(dir, "log"))
	must(t, err)
	t.Cleanup(process.Kill)
	must(t, process.AwaitLog(t.Context(), "Server is ready"))
	return "http://" + address
}

type grafanaQuery struct{ Expr, LegendFormat string }

// grafanaQueries returns those of the shipped dashboard by their panel's title, with Grafana's variables filled in.
func grafanaQueries(t *testing.T) map[string][]grafanaQuery {
	root, err := harness.RepoRoot()
	must(t, err)
	file, err := os.ReadFile(filepath.Join(root, "deploy", "grafana", "waybill.json"))
	must(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []grafanaQuery
		}
	}
	filled := strings.NewReplacer("$namespace", "default", "$__rate_interval", "1m").Replace(string(file))
	must(t, json.Unmarshal([]byte(filled), &dashboard))

	queries, count := map[string][]grafanaQuery{}, 0
	for _, panel := range dashboard.Panels {
		queries[panel.Title] = append(queries[panel.Title], panel.Targets...)
		count += len(panel.Targets)
	}
	if written := strings.Count(filled, `"expr"`); count == 0 || count != written {
		t.Fatalf("found %d of the dashboard's %d queries", count, written)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
		if parts == nil {
			t.Fatalf("cannot run the query of the variable %s", variable.Name)
		}
		queries["$"+variable.Name] = []grafanaQuery{{parts[1], "{{" + parts[2] + "}}"}}
	}
	return queries
}

var legendLabel = regexp.MustCompile(`\{\{(\w+)\}\}`)

// largest runs a query. It fails unless there are series, each with a number and with the labels of its legend.
func (q grafanaQuery) largest(prometheus string) (most float64, _ error) {
	body, err := get(prometheus + "/api/v1/query?query=" + url.QueryEscape(q.Expr))
	if err != nil {
		return 0, err
	}
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}
	if err := json.Unmarshal(body, &answer); err != nil || len(answer.Data.Result) == 0 {
		return 0, errors.Join(err, errors.New("no data"))
	}
	for _, series := range answer.Data.Result {
		value, err := strconv.ParseFloat(fmt.Sprint(series.Value[1]), 64)
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return 0, fmt.Errorf("%v has the value %v", series.Metric, series.Value[1])
		}
		for _, label := range legendLabel.FindAllStringSubmatch(q.LegendFormat, -1) {
			if series.Metric[label[1]] == "" {
				return 0, fmt.Errorf("%v lacks the legend's label %s", series.Metric, label[1])
			}
		}
		most = max(most, value)
	}
	return most, nil
}

func TestEveryQueryOfTheGrafanaDashboardReturnsData(t *testing.T) {
	ctx, queries := t.Context(), grafanaQueries(t)
	w := harness.StartForTest(t, harness.Options{Settings: "alerts: {interval: 200ms}\n"})
	prometheus := startPrometheus(t, w.HTTP)
	c, _ := startOutage(t, w)
	_, err := c.PutTopic(ctx, client.Topic{Name: "shipments"})
	must(t, err)
	for _, name := range []string{"billing", "idle"} {
		_, err = c.PutSubscription(ctx, client.Subscription{Name: name, Bindings: []client.Binding{{Topic: "shipments", Pattern: "shipment.*"}}})
		must(t, err)
	}
	commitOffset(t, w, "reports", "shipments")
	// A receive counts as a consumer only while it waits.
	_, err = c.PutSubscription(ctx, client.Subscription{Name: "empty"})
	must(t, err)
	go func() {
		for err := error(nil); err == nil; {
			_, err = c.Receive(ctx, "empty", client.ReceiveOptions{Wait: client.Duration(20 * time.Second)})
		}
	}()

	// Each round publishes, delivers, fails and leaves unrouted a little more, so that every rate is above zero.
	work := func() {
		_, err := c.PublishBatch(ctx, "shipments", []client.Event{{Type: "shipment.sent"}, {Type: "shipment.lost"}, {Type: "other"}})
		must(t, err)
		_, err = c.Enqueue(ctx, "warehouse", client.Event{Body: []byte("direct")})
		must(t, err)
		got, err := c.Receive(ctx, "billing", client.ReceiveOptions{Max: 2})
		if must(t, err); len(got) != 2 {
			t.Fatalf("received %d deliveries", len(got))
		}
		_, err = c.Ack(ctx, "billing", got[0].Receipt)
		must(t, err)
		_, err = c.Nack(ctx, "billing", client.Failure{Class: "invalid_payload"}, got[1].Receipt)
		must(t, err)
	}
	zeroWhenWell := map[string]bool{"Nodes that cannot use the store": true}
	faults := func() (all error) {
		for title, ofPanel := range queries {
			for _, q := range ofPanel {
				most, err := q.largest(prometheus)
				if err == nil && (most == 0) != zeroWhenWell[title] {
					err = fmt.Errorf("the largest value is %v", most)
				}
				if err != nil {
					all = errors.Join(all, fmt.Errorf("%s: %s: %w", title, q.Expr, err))
				}
			}
		}
		return all
	}

	patience, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	rounds := time.NewTicker(250 * time.Millisecond)
	defer rounds.Stop()
	for {
		work()
		err := faults()
		if err == nil {
			return
		}
		select {
		case <-rounds.C:
		case <-patience.Done():
			t.Fatal(err)
		}
	}
}

func commitOffset(t *testing.T, w *harness.Waybill, group, topic string) {
	k, err := kgo.NewClient(kgo.SeedBrokers(w.Kafka), kgo.DisableClientMetrics())
	must(t, err)
	t.Cleanup(k.Close)
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 0, -1)
	must(t, kadm.NewClient(k).CommitAllOffsets(t.Context(), group, offsets))
}
