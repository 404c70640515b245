package sqs

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/protocol/remote"
)

func TestAnAnswerIsReadOnlyUpToALimit(t *testing.T) {
	for padding, want := range map[int]ledger.Outcome{
		maxSendAnswerBytes / 2: {Action: ledger.Ack},
		maxSendAnswerBytes * 2: {Action: ledger.Nack},
	} {
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"MessageId": "%s"}`, strings.Repeat("a", padding))
		}))
		defer endpoint.Close()
		settings := &remote.SQS{QueueURL: endpoint.URL + "/0/orders", AccessKeyID: "test", SecretAccessKey: "test"}
		d, err := new(Identity).Open("default", catalog.Subscription{Name: "out", Push: &catalog.Push{SQS: settings}}, new(net.Dialer).DialContext)
		if err != nil {
			t.Fatal(err)
		}
		defer d.Close()
		if got := d.Send(t.Context(), &delivery.Delivery{Event: &event.Event{Body: []byte("hello")}}); got.Action != want.Action {
			t.Errorf("an answer of %d bytes gave %+v, want the action %v", padding, got, want.Action)
		}
	}
}
