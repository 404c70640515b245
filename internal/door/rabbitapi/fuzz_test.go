package rabbitapi

import (
	"bytes"
	"encoding/json"
	"net/url"
	"testing"

	"waybill/internal/protocol/amqp/wire"
)

// FuzzPath checks that a route's wildcards are all that varies in the paths that it takes.
func FuzzPath(f *testing.F) {
	for _, path := range []string{"/api/queues/%2F/a%2Fb", "/api/exchanges/%2f//publish", "/api/bindings/", "/api/%zz", "/api/a/b/c/d/e/f/g/h/i"} {
		f.Add("GET", path)
	}
	s := New(Config{})
	f.Fuzz(func(t *testing.T, method, path string) {
		r, values, err := s.find(method, path)
		if err != nil {
			return
		}
		for i, segment := range splitPath(path) {
			if part := r.path[i]; part != segment && values[part[1:len(part)-1]] != segment {
				t.Fatalf("%q was taken for %v, with %v", path, r.path, values)
			}
		}
	})
}

// FuzzListing checks that no query gives more than there is, or more than a page.
func FuzzListing(f *testing.F) {
	for _, query := range []string{"page=1&page_size=2&name=%5Ea&use_regex=true", "columns=a.b,a,name,a.b.c&sort=a.b&sort_reverse=true", "page=2147483647&page_size=500"} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text)
		l, err := parseListing(query)
		if err != nil {
			return
		}
		result, err := l.apply([]object{{"name": "a", "a": object{"b": 1}}, {"name": "b", "a": []object{{"b": true}}}, {"name": 3}})
		if page, isPage := result.(object); isPage && len(page["items"].([]object)) > min(l.pageSize, 3) {
			t.Fatalf("%q gave %v", text, page)
		}
		if _, unencodable := json.Marshal(result); err == nil && unencodable != nil {
			t.Fatal(unencodable)
		}
	})
}

// FuzzBody checks that the properties of any publish that is taken are well formed, and come back from a get as they went in.
func FuzzBody(f *testing.F) {
	f.Add([]byte(`{"routing_key": "k", "payload": "AA==", "payload_encoding": "base64", "properties": {"priority": "3", "timestamp": 5, "type": "", "headers": {"a": [1.5, {"b": null}]}}}`))
	f.Add([]byte("\uFEFF" + `{"count": "1", "ackmode": "ack_requeue_true", "encoding": "auto", "truncate": 1e3, "tags": ["a,b"], "durable": [], "arguments": []}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		parsed, err := parseFields(body)
		if err != nil {
			return
		}
		other := &fields{values: parsed.values}
		other.words("tags")
		other.flag("durable")
		if get, err := readGet(&fields{values: parsed.values}); err == nil && (get.count < 0 || get.truncate < 0) {
			t.Fatalf("took %+v", get)
		}
		m, err := readMessage(parsed)
		if err != nil {
			return
		}
		if err := new(wire.Properties).Parse(m.properties); err != nil {
			t.Fatal(err)
		}
		shown := must(parseFields(must(json.Marshal(decodeProperties(m.properties)))))
		if again := encodeProperties(shown); !bytes.Equal(again, m.properties) {
			t.Fatalf("%q came back as %q", m.properties, again)
		}
	})
}

// FuzzUpload checks that the file in a form is part of the form.
func FuzzUpload(f *testing.F) {
	f.Add("multipart/form-data; boundary=b", []byte("--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{}\r\n--b--\r\n"))
	f.Add("multipart/form-data", []byte("{}"))
	f.Fuzz(func(t *testing.T, contentType string, body []byte) {
		if file, err := definitionsIn(contentType, body); err == nil && len(file) > len(body) {
			t.Fatalf("%d bytes became %d", len(body), len(file))
		}
	})
}
