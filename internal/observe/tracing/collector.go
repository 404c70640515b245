package tracing

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"waybill/internal/base/wait"
)

const (
	firstRetryWait = 250 * time.Millisecond
	maxReplyBytes  = 64 << 10
)

// collector is an otlptrace.Client for OTLP over HTTP. OpenTelemetry's own, otlptracehttp, would
// link all of gRPC into the program and never use it.
type collector struct {
	url, host string
	header    http.Header
	compress  bool
	// timeout covers one batch, with its retries.
	timeout time.Duration
	client  *http.Client
	logger  *slog.Logger

	open  context.Context
	close context.CancelFunc
	// failing is set from a batch that is lost until one arrives. The SDK uploads one at a time.
	failing bool
}

func newCollector(endpoint *url.URL, header http.Header, compress bool, timeout time.Duration, trust *tls.Config, logger *slog.Logger) *collector {
	header.Set("Content-Type", "application/x-protobuf")
	if compress {
		header.Set("Content-Encoding", "gzip")
	}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "Waybill")
	}
	c := &collector{url: endpoint.String(), host: endpoint.Host, header: header, compress: compress, timeout: timeout, logger: logger}
	c.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute},
		// A redirect would take the headers, and the key in them, to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c
}

func (c *collector) Start(context.Context) error { return nil }
func (c *collector) Stop(context.Context) error  { return nil }

// abandon ends an upload that is still under way.
func (c *collector) abandon() {
	c.close()
	c.client.CloseIdleConnections()
}

// UploadTraces logs an outage once, and not for each batch, so it has no error for the SDK to log.
func (c *collector) UploadTraces(ctx context.Context, spans []*otlp.ResourceSpans) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	err := c.upload(ctx, spans)
	if err != nil && !c.failing {
		c.logger.Warn("spans are being lost, because the collector does not take them", "collector", c.host, "error", err)
	} else if err == nil && c.failing {
		c.logger.Info("the collector takes spans again", "collector", c.host)
	}
	c.failing = err != nil
	return nil
}

func (c *collector) upload(ctx context.Context, spans []*otlp.ResourceSpans) error {
	// OTLP keeps this message the same as its ExportTraceServiceRequest, whose package needs gRPC.
	body, err := proto.Marshal(&otlp.TracesData{ResourceSpans: spans})
	if err != nil {
		return err
	}
	if c.compress {
		body = gzipped(body)
	}
	for pause := firstRetryWait; ; pause *= 2 {
		retry, floor, err := c.post(ctx, body)
		if !retry {
			return err
		}
		if wait.Sleep(ctx, max(pause+rand.N(pause), floor)); ctx.Err() != nil {
			return err
		}
	}
}

// post says whether OTLP allows another try, and how long the collector asked to be left alone.
func (c *collector) post(ctx context.Context, body []byte) (retry bool, after time.Duration, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return false, 0, withoutURL(err)
	}
	request.Header = c.header.Clone()
	response, err := c.client.Do(request)
	if err != nil {
		return true, 0, withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxReplyBytes)
	if response.StatusCode/100 == 2 {
		return false, 0, nil
	}
	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		retry, after = true, time.Duration(seconds)*time.Second
	}
	return retry, after, fmt.Errorf("it answered %d", response.StatusCode)
}

// withoutURL keeps a key in the endpoint's query out of the log.
func withoutURL(err error) error {
	if named, ok := errors.AsType[*url.Error](err); ok {
		return named.Err
	}
	return err
}

func gzipped(body []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(body) // A buffer takes every write.
	_ = w.Close()
	return packed.Bytes()
}
