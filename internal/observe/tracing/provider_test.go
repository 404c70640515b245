package tracing

import (
	"bytes"
	"encoding/pem"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// setVariables replaces every OTEL_ variable.
func setVariables(t *testing.T, assignments ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		t.Setenv(name, value)
	}
}

// These variables are only read, and nothing is sent.
func TestWhereTheVariablesSendSpans(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1/base/"
	for variables, want := range map[string]string{
		"":                          "off",
		"OTEL_SERVICE_NAME=a":       "off",
		"OTEL_TRACES_EXPORTER=OTLP": "http://localhost:4318/v1/traces",
		endpoint:                    "http://127.0.0.1:1/base/v1/traces",

		endpoint + " OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://127.0.0.1:2/as/given":                   "https://127.0.0.1:2/as/given",
		endpoint + " OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf": "http://127.0.0.1:1/base/v1/traces",

		endpoint + " OTEL_SDK_DISABLED=TRUE":                  "off",
		endpoint + " OTEL_TRACES_EXPORTER=none":               "off",
		endpoint + " OTEL_TRACES_EXPORTER=zipkin":             "only otlp",
		endpoint + " OTEL_EXPORTER_OTLP_PROTOCOL=grpc":        "only http/protobuf",
		endpoint + " OTEL_EXPORTER_OTLP_COMPRESSION=zstd":     "gzip or none",
		endpoint + " OTEL_EXPORTER_OTLP_TIMEOUT=5s":           "milliseconds",
		endpoint + " OTEL_EXPORTER_OTLP_HEADERS=key:hunter2":  "name=value",
		endpoint + " OTEL_EXPORTER_OTLP_CERTIFICATE=/missing": "OTEL_EXPORTER_OTLP_CERTIFICATE",
		"OTEL_EXPORTER_OTLP_ENDPOINT=hunter2@127.0.0.1:1":     "starts with http",
	} {
		setVariables(t, strings.Fields(variables)...)
		got := "off"
		wanted, err := wantsTraces()
		if wanted {
			var c *collector
			if c, err = collectorFromEnvironment(nil); err == nil {
				got = c.url
			}
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s gives %q, want %q", variables, got, want)
		}
	}
}

func TestUploadsAreRetriedAndAnOutageIsLoggedOnce(t *testing.T) {
	statuses, taken := make(chan int, 5), make(chan string, 5)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request otlp.TracesData
		body, _ := io.ReadAll(r.Body)
		status := <-statuses
		if err := proto.Unmarshal(body, &request); err == nil && status == http.StatusOK {
			spans := request.ResourceSpans[0]
			for _, a := range spans.Resource.Attributes {
				if a.Key == "service.name" {
					taken <- r.Header.Get("Authorization") + ", " + a.Value.GetStringValue() + ", " + spans.ScopeSpans[0].Spans[0].Name
				}
			}
		}
		w.WriteHeader(status)
	}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	setVariables(t, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+server.URL+"/?key=hunter2", "OTEL_EXPORTER_OTLP_CERTIFICATE="+authority,
		"OTEL_EXPORTER_OTLP_HEADERS= Authorization = Bearer%20hunter2 ,", "OTEL_SERVICE_NAME=broker")
	var log bytes.Buffer
	p, err := FromEnvironment(t.Context(), "test", slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	send := func(name string, answers ...int) {
		for _, status := range answers {
			statuses <- status
		}
		_, span := p.tracer.Start(t.Context(), name)
		span.End()
		if err := p.sdk.ForceFlush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	send("refused", http.StatusUnauthorized)
	send("refused again", http.StatusUnauthorized)
	send("retried", http.StatusServiceUnavailable, http.StatusOK)
	p.Close()

	if len(taken) != 1 || <-taken != "Bearer hunter2, broker, retried" {
		t.Error("the collector did not take just the retried span, with its header and its service")
	}
	if text := log.String(); strings.Count(text, "it answered 401") != 1 || !strings.Contains(text, "takes spans again") || strings.Contains(text, "hunter2") {
		t.Errorf("the log is:\n%s", text)
	}
}
