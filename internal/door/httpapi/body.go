package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/event"
	"waybill/internal/protocol/wire"
)

const (
	// maxJSONBytes is for every request that carries no event's body.
	maxJSONBytes = 2 << 20
	// maxBatchBytes leaves room for the largest event with each of its bytes escaped in JSON.
	maxBatchBytes = 100 << 20
	// maxJSONValues bounds what parsing allocates, which for tiny values is far more than they take to send.
	maxJSONValues = 4 << 20
	// maxCallValues is for a request that carries no list of events. Its values are decoded more than once, and
	// take hundreds of bytes each. No valid request of maxJSONBytes has so many.
	maxCallValues = 1 << 18
	// maxEventValues leaves room for an event's own fields beside its headers.
	maxEventValues = event.MaxHeaders + 64
	// transferTimeout is how long a body may take to arrive, and an answer to be read.
	transferTimeout = 2 * time.Minute
)

// mediaType is the request's Content-Type in lower case, without parameters.
func mediaType(r *http.Request) string { return bareType(r.Header.Get("Content-Type")) }

func bareType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// readBody returns a buffer of the body's own, which the broker may keep. It waits until the
// caller's share of the budget holds what cost says that the request will take.
func (c *Caller) readBody(w http.ResponseWriter, r *http.Request, limit int, cost func([]byte) int) (body []byte, err error) {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, refuse(http.StatusUnsupportedMediaType, "Content-Encoding is not supported: send the bytes that subscribers should get")
	}
	if r.ContentLength > int64(limit) {
		return nil, event.TooLarge("bytes in the request", int(r.ContentLength), limit)
	}
	body, err = c.share.Read(r.Context(), http.MaxBytesReader(nil, r.Body, int64(limit)), int(r.ContentLength), cost)
	_, tooLong := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the body did not arrive within %v", transferTimeout)
	case tooLong:
		return nil, refuse(http.StatusRequestEntityTooLarge, "the request is over its limit of %d bytes", limit)
	case errors.Is(err, buffers.ErrNoRoom), errors.Is(err, errs.ErrUnavailable):
		return nil, refuse(http.StatusServiceUnavailable, "%v", err)
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "the body was cut short: %v", err)
	}
	// A long poll outlasts the deadline.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	return body, nil
}

func (c *Caller) readJSON(w http.ResponseWriter, r *http.Request, limit int) ([]byte, error) {
	body, err := c.readBody(w, r, limit, jsonCost)
	if err != nil {
		return nil, err
	}
	if values, tooMany := jsoncheck.TooManyValues(body, maxCallValues); tooMany {
		return nil, event.TooLarge("JSON values", values, maxCallValues)
	}
	return cleanJSON(body)
}

// cleanBatch is cleanJSON for a body whose longest list is one of events. It counts them before any is made.
func cleanBatch(body []byte) ([]byte, error) {
	body, err := cleanJSON(body)
	if longest := jsoncheck.Measure(body, broker.MaxPublishEvents).LongestList; longest > broker.MaxPublishEvents {
		return nil, event.TooLarge("events or other items in a list", longest, broker.MaxPublishEvents)
	}
	return body, err
}

// checkEventValues comes before an event is decoded, which would make all its headers.
func checkEventValues(values int) error {
	if values > maxEventValues {
		return event.TooLarge("headers and fields", values, event.MaxHeaders)
	}
	return nil
}

// cleanJSON takes a body as people save it, and refuses text that encoding/json would silently
// replace with U+FFFD. No body is an empty object.
func cleanJSON(body []byte) ([]byte, error) {
	const advice = "give bytes that are not UTF-8 in a _base64 field"
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if len(body) == 0 {
		return []byte("{}"), nil
	}
	if !utf8.Valid(body) {
		return nil, refuse(http.StatusBadRequest, "JSON must be UTF-8; %s", advice)
	}
	if half := jsoncheck.FromHalfCharacter(body); half != nil {
		return nil, refuse(http.StatusBadRequest, "%s is half a character; %s", half[:jsoncheck.EscapeBytes], advice)
	}
	if values, tooMany := jsoncheck.TooManyValues(body, maxJSONValues); tooMany {
		return nil, event.TooLarge("JSON values", values, maxJSONValues)
	}
	return body, nil
}

// decodeStrictly is json.Unmarshal, but refuses unknown fields and keeps numbers exact.
func decodeStrictly(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	err := decoder.Decode(into)
	if _, syntax := errors.AsType[*json.SyntaxError](err); syntax || errors.Is(err, io.ErrUnexpectedEOF) {
		return refuse(http.StatusBadRequest, "the body is not JSON: %v", err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return invalid("%s cannot be a JSON %s", cmp.Or(field, "the value"), mismatch.Value)
	}
	if err != nil {
		return invalid("%s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if decoder.InputOffset() < int64(len(body)) {
		return refuse(http.StatusBadRequest, "the body goes on after its JSON value")
	}
	return nil
}

func limitWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
}

func describeBody(w http.ResponseWriter, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
}

func writeBytes(w http.ResponseWriter, contentType string, body []byte) {
	limitWrite(w)
	describeBody(w, contentType, body)
	_, _ = w.Write(body) // A failure means that the caller has gone.
}

func writeJSON(w http.ResponseWriter, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		writeBytes(w, "application/json", append(body, '\n'))
	}
	return err
}

// maxPooledBytes takes in the fullest receive of ordinary events.
const maxPooledBytes = 12 << 20

var answerBuffers = sync.Pool{New: func() any { return new([]byte) }}

// writeBinary answers with what encode appends to a pooled buffer.
func (r *reply) writeBinary(encode func(b []byte) []byte) {
	buffer := answerBuffers.Get().(*[]byte)
	*buffer = encode(*buffer)
	describeBody(r, wire.MediaType, *buffer)
	r.body = r.budget.Outgoing(func() {
		if cap(*buffer) <= maxPooledBytes {
			answerBuffers.Put(buffer)
		}
	}, *buffer)
}
