package dashboard

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
)

// FuzzPage asks for any page, or posts any form, on a new copy of brokertest.Sample. What was typed must stay text.
func FuzzPage(f *testing.F) {
	const markup = "<typed>"
	for _, seed := range [][2]string{
		{"records?name=warehouse&state=dead&key=" + markup + "&from=1h&cursor=1"}, {"blocked?name=warehouse&cursor=1"}, {"event?id=$EVENT"},
		{"topic?name=shipments&partition=0&offset=1"}, {"events?key=dead&to=1h"}, {"search?q=" + markup}, {"lab?moves=publish&do=step"},
		{"replay?name=warehouse&from=Earliest&key=dead"}, {"ns/default/discard?name=warehouse&state=pending"},
		{"new-topic", "name=" + markup + "&routing=direct&partitions=3&retention=30d&retention_bytes=1GiB"},
		{"new-subscription", "name=s&topic=shipments&pattern=a.*&filter=body.total>1&headers=a=b&lease=1m&retry.max_attempts=3&start=2h&step=save"},
		{"publish?name=shipments", "name=shipments&key=k&type=t&headers=a: b&body=" + markup},
		{"redrive", "name=warehouse&count=1"}, {"pause", "name=warehouse&class=timeout"}, {"erase", "key_base64=ZGVhZA==&count=1"},
	} {
		f.Add(seed[0], seed[1])
	}
	sample, names := brokertest.Sample(f)
	directory := new(struct{ broker.Directory })
	pages := New(Config{Directory: directory, Users: sure(auth.NewUsers()), Sources: new(bridge.Sources)})
	f.Fuzz(func(t *testing.T, address, form string) {
		r := newRequest(http.MethodGet, "", nil)
		if values, _ := url.ParseQuery(names.Replace(form)); form != "" {
			r = newRequest(http.MethodPost, "", values)
		}
		var err error
		if r.URL, err = url.ParseRequestURI("/" + names.Replace(address)); err != nil {
			return
		}
		directory.Directory = sample.Clone().Registry(t)
		w := httptest.NewRecorder()
		pages.ServeHTTP(w, r.WithContext(t.Context()))
		if w.Code == http.StatusInternalServerError || strings.HasPrefix(w.Header().Get("Content-Type"), "text/html") && strings.Contains(w.Body.String(), markup) {
			t.Fatalf("status %d: %s", w.Code, w.Body)
		}
	})
}
