//go:build linux

package limits

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/client"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

// exchange reads the answer while it sends, since a refusal may come before the request has all gone.
func exchange(address string, send func(io.Writer)) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	go send(conn)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if body, _ := io.ReadAll(answer.Body); answer.StatusCode >= 300 {
		return fmt.Errorf("%d %s", answer.StatusCode, body)
	}
	return nil
}

func head(line string, headers ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost"}, headers...), "\r\n") + "\r\n\r\n"
}

func request(address, line, body string, headers ...string) error {
	return exchange(address, func(w io.Writer) {
		_, _ = io.WriteString(w, head(line, append([]string{fmt.Sprint("Content-Length: ", len(body))}, headers...)...))
		_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), GiB))
	})
}

// http sends "METHOD /path" with headers written "Name: value".
func (s *site) http(line, body string, headers ...string) error {
	return request(s.HTTP, line, body, headers...)
}

func (s *site) batch(events string) error {
	return s.http("POST /v1/topics/t/batch", `{"events": [`+events+"]}")
}

func label(field string) limit {
	return limit{name: field, at: 1024, far: 4 * MiB, says: "1024", stores: true, try: func(s *site, n int) error {
		return s.batch(fmt.Sprintf(`{%q: "%s"}`, field, text(n)))
	}}
}

// call is a limit on a request whose body is a format with one verb.
func call[T any](name string, at, far int, says, line, format string, value func(int) T) limit {
	return limit{name: name, at: at, far: far, says: says, try: func(s *site, n int) error { return s.http(line, fmt.Sprintf(format, value(n))) }}
}

func number(n int) int { return n }

func listOf(item string) func(int) string { return func(n int) string { return list(n, item, ",") } }

func TestHTTP(t *testing.T) {
	const (
		publish, put = "POST /v1/topics/t/events", "PUT /v1/subscriptions/s"
		push         = `{"push": {"url": "https://hook.example/", `
		filtered     = `{"bindings": [{"topic": "t", "filter": "%s"}]}`
	)
	tryLimits(t, []limit{
		{name: "body", at: 16 * MiB, far: 128 * MiB, says: "16777216", stores: true, try: func(s *site, n int) error { return s.http(publish, text(n)) }},
		{name: "key", at: 64 * KiB, far: MiB, says: "65536", stores: true, try: func(s *site, n int) error { return s.http(publish, "", "Waybill-Key: "+text(n)) }},
		label("type"), label("version"), label("content_type"), label("dedup_key"),
		{name: "headers", at: 4096, far: 200_000, says: "4096", stores: true, try: func(s *site, n int) error {
			return s.batch(`{"headers": {` + list(n, `"#": ""`, ",") + "}}")
		}},
		{name: "bytes of headers", at: MiB, far: 8 * MiB, says: "1048576", stores: true, try: func(s *site, n int) error {
			return s.batch(`{"headers": {"h": "` + text(n-1) + `"}}`)
		}},
		{name: "events in a batch", at: 262_144, far: 4_000_000, says: "262144", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error { return s.batch(list(n, "{}", ",")) }},
		{name: "events in a binary batch", at: 262_144, far: 600_000, says: "262144", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			_, err := s.api.PublishBatch(s.t.Context(), "t", make([]client.Event, n))
			return err
		}},
		{name: "headers in a batch", at: 256, far: 1000, says: "1048576", capMiB: largeCapMiB, stores: true, try: func(s *site, events int) error {
			one := wire.AppendEvent(nil, &event.Event{Headers: slices.Repeat([]event.Header{{Name: "h"}}, 4096), Body: []byte{}})
			return s.http("POST /v1/topics/t/batch", string(wire.Begin(nil, events))+strings.Repeat(string(one), events), "Content-Type: "+wire.MediaType)
		}},
		{name: "MiB in a batch", at: 63, past: 65, far: 99, says: "67108864", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			_, err := s.api.PublishBatch(s.t.Context(), "t", slices.Repeat([]client.Event{{Body: make([]byte, MiB)}}, n))
			return err
		}},
		{name: "bytes in a batch's request", at: 100 * MiB, far: 128 * MiB, says: "104857600", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.http("POST /v1/topics/t/batch", padded(`{"events": [{}]}`, n))
		}},
		{name: "bytes in another request", at: 2 * MiB, far: 64 * MiB, says: "2097152", try: func(s *site, n int) error { return s.http(put, padded("{}", n)) }},
		{name: "request headers", at: 2*MiB - KiB, past: 2*MiB + 16*KiB, far: 32 * MiB, says: "431", try: func(s *site, n int) error {
			return s.http("GET /v1/topics", "", "Padding: "+text(n))
		}},
		{name: "name", at: 255, far: MiB, says: "255", try: func(s *site, n int) error { return s.http("PUT /v1/topics/"+text(n), "") }},
		{name: "page", at: 1000, far: GiB, says: "1000", try: func(s *site, n int) error { return s.http(fmt.Sprint("GET /v1/topics/t/events?limit=", n), "") }},
		onEmptyQueue(call("deliveries in a receive", 10_000, GiB, "10000", "POST /v1/subscriptions/s/receive", `{"max": %d}`, number)),
		onEmptyQueue(call("lease", 24*3600, GiB, "the limit is 1d", "POST /v1/subscriptions/s/receive", `{"lease": "%ds"}`, number)),
		call("receipts", 10_000, 200_000, "10000", "POST /v1/subscriptions/q/ack", `{"receipts": [%s]}`, listOf(`"rAQEBAQ"`)),
		call("partitions", 1024, GiB, "1024", "PUT /v1/topics/wide", `{"partitions": %d}`, number),
		call("bindings", 20_000, 60_000, "20000", put, `{"bindings": [%s]}`, listOf(`{"topic":"t","pattern":"#"}`)),
		call("filter", 4*KiB, MiB, "4096", put, filtered, func(n int) string { return padded("true", n) }),
		call("nesting in a filter", 64, 2000, "64", put, filtered, func(n int) string { return strings.Repeat("(", n) + "true" + strings.Repeat(")", n) }),
		call("transform", 4*KiB, MiB, "4096", put, push+`"transform": "%s"}}`, func(n int) string { return padded("key", n) }),
		call("a push's URL", 8*KiB, MiB, "8192", put, `{"push": {"url": "%s"}}`, func(n int) string { return ("https://hook.example/" + text(n))[:n] }),
		call("a push's secret", KiB, MiB, "1024", put, push+`"secret": "%s"}}`, text),
		call("a push's headers", 32, 100_000, "32", put, push+`"headers": {%s}}}`, listOf(`"X-#": "v"`)),
		call("a push's concurrency", 1024, GiB, "1024", put, push+`"concurrency": %d}}`, number),
	})
}

// onEmptyQueue makes the subscription "s" before each try.
func onEmptyQueue(l limit) limit {
	try := l.try
	l.try = func(s *site, n int) error {
		s.must(s.http("PUT /v1/subscriptions/s", ""))
		return try(s, n)
	}
	return l
}

// posted is a bomb that is one HTTP request.
func posted(name, says string, crowd, capMiB int, line string, body func() string, headers ...string) bomb {
	return bomb{name, says, crowd, capMiB, func(s *site) func() error {
		made := body()
		return func() error { return s.http(line, made, headers...) }
	}}
}

func around(before string, n int, item, after string) func() string {
	return func() string { return before + list(n, item, ",") + after }
}

// nest has no comma, and is 9,000 maps once decoded.
var nest = strings.Repeat(`{"":`, 9000) + "0" + strings.Repeat("}", 9000)

func TestHTTPBombs(t *testing.T) {
	const batch, mostValues = "POST /v1/topics/t/batch", 4 << 20
	tryBombs(t, []bomb{
		posted("compressed", "Content-Encoding", 8, 0, batch, func() string { return string(compressedZeros(gzip)) }, "Content-Encoding: gzip"),
		posted("too many values", "4194304", 2, 0, batch, around(`{"events": [`, 2*mostValues, "0", "]}")),
		posted("values in one event", "4096", 2, 0, batch, around(`{"events": [{"headers": {`, 1_000_000, `"#":""`, "}}]}")),
		posted("values in a CloudEvent", "4096", 2, 0, "POST /v1/topics/t/events",
			around(`{"specversion": "1.0", "id": "1", "source": "s", "type": "t",`, 1_000_000, `"a#":1`, "}"), "Content-Type: application/cloudevents+json"),
		posted("CloudEvents", "262144", 2, 0, "POST /v1/topics/t/events", around("[", mostValues-9, "0", "]"), "Content-Type: application/cloudevents-batch+json"),
		posted("entries in a transaction", "262144", 2, 0, "POST /v1/transact", around(`{"acks": [`, mostValues-9, "{}", "]}")),
		posted("values in a redrive", "262144", 2, 0, "POST /v1/subscriptions/q/redrive", around(`{"body": [`, 2_000_000, `{"":0}`, "]}")),
		posted("nesting in a redrive", "262144", 2, 0, "POST /v1/subscriptions/q/redrive", around(`{"body": [`, 400, nest, "]}")),
		posted("values in settings", "422", 2, largeCapMiB, "PUT /v1/subscriptions/s", around(`{"bindings": [`, 262_000, "{}", "]}")),
		posted("values of the wrong type", "422", 2, largeCapMiB, "POST /v1/subscriptions/q/ack", around(`{"receipts": [`, 262_000, "0", "]}")),
		posted("nesting", "400", 4, 0, batch, func() string { return strings.Repeat("[", 4*MiB) }),
		{name: "a body with no end", says: "16777216", crowd: 8, prepare: func(s *site) func() error {
			return func() error { return endless(s.HTTP, "POST /v1/topics/t/events") }
		}},
	})
}

// endless sends a body that does not say how long it is, and gives up after a GiB.
func endless(address, line string, headers ...string) error {
	return exchange(address, func(w io.Writer) {
		_, err := io.WriteString(w, head(line, append([]string{"Transfer-Encoding: chunked"}, headers...)...))
		chunk := fmt.Appendf(nil, "%x\r\n%s\r\n", MiB, text(MiB))
		for sent := 0; sent < GiB && err == nil; sent += MiB {
			_, err = w.Write(chunk)
		}
	})
}
