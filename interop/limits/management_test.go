//go:build linux

package limits

import (
	"fmt"
	"testing"
)

func TestManagement(t *testing.T) {
	const publish, policy = "POST /api/exchanges/%2F/t/publish", "PUT /api/policies/%2F/p"
	const message = `{"routing_key": "", "properties": {}, "payload_encoding": "string", "payload": "%s"}`
	tryLimits(t, []limit{
		{name: "body", at: MiB, far: 64 * MiB, says: "1048576", try: func(s *site, n int) error { return s.http("PUT /api/queues/%2F/new", padded("{}", n)) }},
		{name: "body of a publish", at: 24 * MiB, far: 64 * MiB, says: "25165824", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.http(publish, padded(fmt.Sprintf(message, "m"), n))
		}},
		{name: "definitions", at: 64 * MiB, far: 128 * MiB, says: "67108864", capMiB: largeCapMiB, try: func(s *site, n int) error {
			return s.http("POST /api/definitions/%2F", padded(`{"queues": [{"name": "new", "durable": true}]}`, n))
		}},
		{name: "message", at: 16 * MiB, far: 23 * MiB, says: "16777216", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.http(publish, fmt.Sprintf(message, text(n)))
		}},
		{name: "page_size", at: 500, far: GiB, says: "400", try: func(s *site, n int) error { return s.http(fmt.Sprint("GET /api/queues?page=1&page_size=", n), "") }},
		{name: "columns", at: 4 * KiB, far: MiB, says: "4096", try: func(s *site, n int) error { return s.http("GET /api/queues?columns="+text(n), "") }},
		call("a policy's pattern", 4*KiB, 60*KiB, "4096", policy, `{"pattern": "%s", "definition": {"max-length": 1}}`, text),
	})
}

func TestManagementBombs(t *testing.T) {
	const definitions, mostValues = "POST /api/definitions/%2F", 4 << 20
	tryBombs(t, []bomb{
		posted("values in a body", "65536", 8, 0, "PUT /api/queues/%2F/new", around(`{"arguments": {"a": [`, 300_000, "{}", "]}}")),
		posted("too many values in definitions", "4194304", 2, 0, definitions, around(`{"queues": [`, mostValues+9, "{}", "]}")),
		posted("nesting in a publish", "65536", 2, 0, "POST /api/exchanges/%2F/t/publish", around(`{"properties": [`, 400, nest, "]}")),
		posted("objects in definitions", "1500000", 2, 0, definitions, around(`{"queues": [`, mostValues-9, "{}", "]}")),
		posted("nesting in an import", "1500000", 1, largeCapMiB, "POST /v1/import/rabbitmq", around(`{"queues": [{"arguments": {"a": [`, 400, nest, "]}}]}")),
		posted("repeats in a pattern", "10000", 8, 0, "PUT /api/policies/%2F/p", func() string {
			return `{"pattern": "` + list(500, "a{1000}", "") + `", "definition": {"max-length": 1}}`
		}),
	})
}
