package receiver

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"waybill/client"
)

// deliveryOf undoes the encoding of a push, so that a handler sees what a pull would give it.
func deliveryOf(idempotencyKey string, header http.Header, body []byte) *client.Delivery {
	eventID, _, _ := strings.Cut(idempotencyKey, ":")
	return &client.Delivery{
		IdempotencyKey: idempotencyKey, EventID: eventID,
		Attempt: count(header.Get("Waybill-Attempt")), Generation: count(header.Get("Waybill-Generation")),
		Key: decode(header.Get("Waybill-Key")), Type: decode(header.Get("Waybill-Type")), Version: decode(header.Get("Waybill-Version")),
		ContentType: header.Get("Content-Type"), Headers: eventHeaders(header), Body: body,
		Tombstone: len(body) == 0 && header.Get("Waybill-Tombstone") == "true", FromServer: header.Get("Waybill-From-Server") == "true",
	}
}

// eventHeaders gives names in lower case, since HTTP does not keep theirs.
func eventHeaders(header http.Header) map[string]string {
	headers := map[string]string{}
	for name, values := range header {
		if len(values) == 0 {
			continue
		}
		name, value := strings.ToLower(name), values[len(values)-1]
		if own, ok := strings.CutPrefix(name, "waybill-header-"); ok {
			headers[decode(own)] = decode(value)
		} else if attribute, ok := strings.CutPrefix(name, "ce-"); ok {
			headers["ce_"+decode(attribute)] = decode(value)
		} else if name == "traceparent" || name == "tracestate" {
			headers[name] = value
		}
	}
	return headers
}

func decode(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// count is zero for what is not a number. As a generation, zero is never a new replay.
func count(value string) uint32 {
	n, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return 0
	}
	return uint32(n)
}
