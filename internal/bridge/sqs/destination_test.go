package sqs

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/event"
	"waybill/internal/remote"
)

func TestAnAnswerIsReadOnlyUpToALimit(t *testing.T) {
	for padding, want := range map[int]broker.Outcome{
		maxSendAnswerBytes / 2: {Action: broker.Ack},
		maxSendAnswerBytes * 2: {Action: broker.Nack},
	} {
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"MessageId": "%s"}`, strings.Repeat("a", padding))
		}))
		defer endpoint.Close()
		settings := &remote.SQS{QueueURL: endpoint.URL + "/0/orders", AccessKeyID: "test", SecretAccessKey: "test"}
		d, err := Open(broker.Subscription{Name: "out", Push: &broker.Push{SQS: settings}}, new(net.Dialer).DialContext)
		if err != nil {
			t.Fatal(err)
		}
		defer d.Close()
		if got := d.Send(t.Context(), &broker.Delivery{Event: &event.Event{Body: []byte("hello")}}); got.Action != want.Action {
			t.Errorf("an answer of %d bytes gave %+v, want the action %v", padding, got, want.Action)
		}
	}
}
