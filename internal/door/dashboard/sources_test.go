package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"testing"

	"waybill/internal/bridge"
	"waybill/internal/protocol/remote"
)

func TestASourceShowsItsTroubleAndCanBePaused(t *testing.T) {
	s := newSite(t)
	s.get("sources").says(http.StatusOK, "No sources yet")

	const name = "<b>orders"
	sources, reported := s.pages.config.Sources, make(chan struct{})
	sources.Readers = map[string]bridge.Reader{"rabbitmq": func(ctx context.Context, _ bridge.Source, sink *bridge.Sink, _ bridge.Dial) error {
		sink.SetLag(1200)
		sink.Failing(errors.New("hunter2 is <i>refused"))
		close(reported)
		<-ctx.Done()
		return nil
	}}
	var running sync.WaitGroup
	running.Go(func() { sources.Run(t.Context(), s.ns) })
	t.Cleanup(running.Wait)
	sure(sources.Put(t.Context(), s.ns, name, func(source *bridge.Source, _ bool) error {
		source.Topic, source.RabbitMQ = "shipments", &bridge.RabbitMQSource{RabbitMQ: remote.RabbitMQ{URL: "amqp://app:hunter2@mq.example"}, Queue: "jobs"}
		return nil
	}))
	<-reported
	// An edit waits for Run's first pass, after which the reader's status can be found.
	sure(sources.Put(t.Context(), s.ns, name, func(*bridge.Source, bool) error { return nil }))

	page := s.get("sources").says(http.StatusOK, name, "RabbitMQ queue jobs at amqp://mq.example", "failing", "[hidden] is <i>refused", "1,200")
	for _, markup := range []string{name, "<i>", "hunter2"} {
		page.omits(markup)
	}
	page.confirm("pause-source").says(http.StatusOK, "paused", "Resume")
	s.get("activity").says(http.StatusOK, "source "+name)
	s.post("resume-source", url.Values{"name": {"missing"}}).says(http.StatusNotFound)
}
