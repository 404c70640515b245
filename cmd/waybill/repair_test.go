package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"

	"github.com/rogpeppe/go-internal/testscript"

	"waybill/client"
)

// meanwhile TOPIC SUBSCRIPTION [settle] [older] sets $PROXY to a proxy of the server. Between the first dry run
// and its answer, that publishes an event with the key "unseen", and with "settle" has a worker ack one.
// With "older" it knows neither mark nor expect, as the first release did not.
func scriptMeanwhile(ts *testscript.TestScript, _ bool, args []string) {
	server := &url.URL{Scheme: "http", Host: ts.Getenv("ADDRESS")}
	c, err := client.New(server.String(), client.Options{})
	ts.Check(err)
	older := slices.Contains(args, "older")
	var once sync.Once
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.StatusCode != http.StatusOK || r.Request.Method != http.MethodPost {
			return nil
		}
		var answer client.Affected
		err := json.NewDecoder(r.Body).Decode(&answer)
		if older {
			answer.Mark = 0
		}
		text, _ := json.Marshal(answer)
		r.Body = io.NopCloser(bytes.NewReader(text))
		r.Header.Del("Content-Length")
		once.Do(func() {
			ctx := r.Request.Context()
			if err == nil && slices.Contains(args, "settle") {
				err = c.Consume(ctx, args[1], ackIt, client.MaxDeliveries(1))
			}
			if err == nil {
				_, err = c.Publish(ctx, args[0], client.Event{Key: "unseen"})
			}
		})
		return err
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, field := range []string{"mark", "expect"} {
			if older && (bytes.Contains(body, []byte(`"`+field+`"`)) || r.URL.Query().Has(field)) {
				http.Error(w, `{"detail": "`+field+`: unknown field"}`, http.StatusUnprocessableEntity)
				return
			}
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	ts.Defer(front.Close)
	ts.Setenv("PROXY", front.URL)
}

func ackIt(context.Context, *client.Delivery) error { return nil }
