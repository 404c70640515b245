// Package tracing makes OpenTelemetry spans of the engine's publishes and attempts, and sends them to
// a collector. The spans wait in a bounded queue, so a collector that is slow or dead loses spans and
// holds up nothing.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"waybill/internal/broker"
)

// name is that of the service, unless a variable gives another, and of the messaging system.
const name = "waybill"

// closeTimeout is how long a server that is stopping waits for the collector.
const closeTimeout = 2 * time.Second

// Provider traces the namespaces of one server.
type Provider struct {
	sdk       *sdk.TracerProvider
	tracer    trace.Tracer
	collector *collector
	// ending counts the goroutines that are to end spans.
	ending sync.WaitGroup
}

// FromEnvironment follows the standard OTEL_ variables. It returns nil unless they ask for traces.
func FromEnvironment(ctx context.Context, version string, logger *slog.Logger) (*Provider, error) {
	if wanted, err := wantsTraces(); !wanted {
		return nil, err
	}
	to, err := collectorFromEnvironment(logger)
	if err != nil {
		return nil, err
	}
	// The SDK reads the variables for sampling, limits and batching, and reports their faults only here.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("OpenTelemetry reported a problem", "error", err) }))
	about, err := resource.New(ctx,
		resource.WithAttributes(semconv.ServiceName(name), semconv.ServiceVersion(version)),
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("describe the service: %w", err)
	}
	exporter, err := otlptrace.New(ctx, to)
	if err != nil {
		return nil, err
	}
	p := &Provider{sdk: sdk.NewTracerProvider(sdk.WithResource(about), sdk.WithBatcher(exporter)), collector: to}
	p.tracer = p.sdk.Tracer(name, trace.WithInstrumentationVersion(version), trace.WithSchemaURL(semconv.SchemaURL))
	logger.Info("sending traces", "collector", to.host)
	return p, nil
}

// Tracer returns that of a namespace.
func (p *Provider) Tracer(namespace string) broker.Tracer { return &tracer{p, namespace} }

// Close sends the spans that are waiting, if the collector takes them soon. The namespaces have closed.
func (p *Provider) Close() {
	p.ending.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = p.sdk.Shutdown(ctx) // The collector logs what it fails to send.
	p.collector.abandon()
}
