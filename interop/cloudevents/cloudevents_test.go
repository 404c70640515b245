// Package cloudevents publishes to the real program, and takes its pushes, with the CloudEvents Go SDK.
package cloudevents

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	ce "github.com/cloudevents/sdk-go/v2"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"waybill/client"
	"waybill/interop/harness"
)

func parcelEvent(id, contentType string, data any) ce.Event {
	e := ce.NewEvent()
	e.SetID(id)
	e.SetSource("https://shop.example/orders?site=oslo")
	e.SetType("shipment.sent")
	e.SetSubject("parcel/7")
	e.SetTime(time.Date(2026, 1, 31, 9, 0, 0, 123456789, time.UTC))
	e.SetDataSchema("https://shop.example/schemas/1")
	e.SetExtension("partitionkey", "parcel-7")
	e.SetExtension("weight", 12)
	e.SetExtension("fragile", true)
	if data != nil {
		check(e.SetData(contentType, data))
	}
	return e
}

// describe spells every attribute as text, which is all that binary mode can carry.
func describe(e *ce.Event) string {
	return fmt.Sprintf("%s %s %s %s %s %s %s %v %q %q", e.SpecVersion(), e.ID(), e.Source(), e.Type(), e.Subject(),
		e.Time().Format(time.RFC3339Nano), e.DataSchema(), e.Extensions(), e.DataContentType(), e.Data())
}

func TestAnEventFromTheSDKReachesTheSDKUnchangedAndOnce(t *testing.T) {
	w := harness.StartForTest(t, harness.Options{})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	pushed := make(chan string, 100)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if e, err := cehttp.NewEventFromHTTPRequest(r); err != nil {
			pushed <- err.Error()
		} else {
			pushed <- r.Header.Get("Waybill-Key") + " " + describe(e)
		}
	}))
	defer hook.Close()
	c := must(client.New(w.URL(), client.Options{}))
	must(c.PutTopic(ctx, client.Topic{Name: "shipments"}))
	must(c.PutSubscription(ctx, client.Subscription{
		Name: "warehouse", Bindings: []client.Binding{{Topic: "shipments", Pattern: "shipment.*"}}, Push: &client.Push{URL: hook.URL},
	}))

	target := w.URL() + "/v1/topics/shipments/events"
	sdk := must(ce.NewClientHTTP(ce.WithTarget(target)))
	oneByOne := func(ctx context.Context) func([]ce.Event) {
		return func(events []ce.Event) {
			for _, e := range events {
				if result := sdk.Send(ctx, e); !ce.IsACK(result) {
					t.Fatalf("send %s: %v", e.ID(), result)
				}
			}
		}
	}
	modes := map[string]func([]ce.Event){
		"binary":     oneByOne(ce.WithEncodingBinary(ctx)),
		"structured": oneByOne(ce.WithEncodingStructured(ctx)),
		"batch": func(events []ce.Event) {
			response, err := http.DefaultClient.Do(must(cehttp.NewHTTPRequestFromEvents(ctx, target, events)))
			check(err)
			if response.Body.Close(); response.StatusCode != http.StatusOK {
				t.Fatalf("the batch got %s", response.Status)
			}
		},
	}

	total := 0
	for mode, send := range modes {
		events := []ce.Event{
			parcelEvent(mode+"-json", ce.ApplicationJSON, map[string]any{"to": "Tromsø", "id": uint64(1) << 63}),
			parcelEvent(mode+"-text", ce.TextPlain, "a \"quoted\"\nline"),
			parcelEvent(mode+"-bytes", "application/octet-stream", []byte{0, 0xff, 0xfe}),
			parcelEvent(mode+"-empty", "", nil),
		}
		send(events)
		for _, repeat := range modes {
			repeat(events)
		}
		for _, e := range events {
			select {
			case got := <-pushed:
				if want := "parcel-7 " + describe(&e); got != want {
					t.Errorf("got  %s\nwant %s", got, want)
				}
			case <-ctx.Done():
				t.Fatalf("%s was never pushed", e.ID())
			}
		}
		total += len(events)
	}
	if stored := must(c.Topic(ctx, "shipments")).Stats.Events; stored != int64(total) {
		t.Errorf("%d events were stored of %d, each of which was repeated in every mode", stored, total)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
