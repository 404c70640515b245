package rabbitapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/door/common/jsoncheck"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

const (
	// maxBodyBytes is for every request but a publish and an import.
	maxBodyBytes = 1 << 20
	// maxPublishBytes leaves room for the largest message in base64.
	maxPublishBytes = 24 << 20
	// maxValues bounds what parsing allocates, which for tiny values is far more than they take to send.
	maxValues = 1 << 16
	// jsonCopies is how many times over a body is in memory while it is decoded or encoded.
	jsonCopies = 5
)

func jsonCost(body []byte) int {
	const valueBytes = 64
	return jsonCopies*len(body) + valueBytes*min(bytes.Count(body, []byte(",")), len(body)/2)
}

func (c *call) readBody(limit int) ([]byte, error) {
	if *c.body != nil {
		return *c.body, nil
	}
	r, tooLarge := c.request, badRequest("Exceeded HTTP request body size limit of %d bytes", limit)
	if r.ContentLength > int64(limit) {
		return nil, tooLarge
	}
	body, err := c.share.Read(c.ctx, http.MaxBytesReader(nil, r.Body, int64(limit)), int(r.ContentLength), jsonCost)
	switch _, tooLong := errors.AsType[*http.MaxBytesError](err); {
	case tooLong:
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, badRequest("the body did not arrive within %v", transferTimeout)
	case errors.Is(err, buffers.ErrNoRoom), errors.Is(err, errs.ErrUnavailable):
		return nil, errs.Unavailable(err.Error())
	case err != nil:
		return nil, badRequest("the body was cut short: %v", err)
	}
	// An import may outlast the deadline.
	_ = http.NewResponseController(c.response).SetReadDeadline(time.Time{})
	*c.body = body
	return body, nil
}

func (c *call) readFields(limit int) (*fields, error) {
	body, err := c.readBody(limit)
	if err != nil {
		return nil, err
	}
	return parseFields(body)
}

// fields reads a JSON object as loosely as RabbitMQ does: tools send "true" for true, "5" for 5 and
// [] for {}. Null counts as absent. It keeps its first error, so a caller checks once, at the end.
type fields struct {
	values object
	err    error
}

// parseFields takes no body as an empty object. It refuses text that encoding/json would silently change.
func parseFields(body []byte) (*fields, error) {
	f := &fields{}
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF"))); len(body) == 0 {
		return f, nil
	}
	if !utf8.Valid(body) || jsoncheck.FromHalfCharacter(body) != nil {
		return nil, badRequest("the body is not valid UTF-8")
	}
	if _, tooMany := jsoncheck.TooManyValues(body, maxValues); tooMany {
		return nil, badRequest("the body has more than %d values", maxValues)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if decoder.Decode(&f.values) != nil || decoder.InputOffset() < int64(len(body)) {
		return nil, badRequest("not_json")
	}
	return f, nil
}

func (f *fields) fail(format string, args ...any) {
	if f.err == nil {
		f.err = badRequest(format, args...)
	}
}

func (f *fields) has(name string) bool { return f.values[name] != nil }

func (f *fields) require(names ...string) {
	for _, name := range names {
		if !f.has(name) {
			f.fail("[{key_missing,%s}]", name)
		}
	}
}

func (f *fields) text(name string) string {
	text, ok := f.values[name].(string)
	if !ok && f.has(name) {
		f.fail("%s must be a string", name)
	}
	return text
}

// shortText is for what AMQP carries in a short string.
func (f *fields) shortText(name string) string {
	text := f.text(name)
	if len(text) > wire.MaxShortBytes {
		f.fail("%s is longer than %d bytes", name, wire.MaxShortBytes)
		return ""
	}
	return text
}

func (f *fields) flag(name string) bool {
	switch f.values[name] {
	case true, "true":
		return true
	case nil, false, "false":
	default:
		f.fail("%s must be true or false", name)
	}
	return false
}

func (f *fields) integer(name string, least, most int64) int64 {
	if !f.has(name) {
		return 0
	}
	n, err := strconv.ParseInt(fmt.Sprint(f.values[name]), 10, 64)
	if err != nil || n < least || n > most {
		f.fail("%s must be an integer from %d to %d", name, least, most)
		return 0
	}
	return n
}

func (f *fields) object(name string) object {
	if list, ok := f.values[name].([]any); !f.has(name) || ok && len(list) == 0 {
		return object{}
	}
	nested, ok := f.values[name].(object)
	if !ok {
		f.fail("%s must be an object", name)
	}
	return nested
}

func (f *fields) table(name string) wire.Table {
	table, err := rabbit.TableOf(f.object(name))
	if err != nil {
		f.fail("%s: %v", name, err)
	}
	return table
}

// words reads a list of strings, or one string with commas.
func (f *fields) words(name string) (words []string) {
	list, ok := f.values[name].([]any)
	if !ok {
		list = []any{f.text(name)}
	}
	for _, item := range list {
		text, ok := item.(string)
		if !ok {
			f.fail("%s must hold strings", name)
		}
		for word := range strings.SplitSeq(text, ",") {
			if word = strings.TrimSpace(word); word != "" {
				words = append(words, word)
			}
		}
	}
	return words
}
