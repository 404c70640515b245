package crossdoor_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	"waybill/internal/door/sqs/sqstest"
	"waybill/receiver"
)

const pushSecret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

// refuseOverHTTP makes a dead letter of a subscription's one delivery.
func (d *doors) refuseOverHTTP(subscription string) {
	got, err := d.http.Receive(d.Context(), subscription, client.ReceiveOptions{Wait: client.Duration(sqstest.Patience)})
	d.OK(err)
	d.Equal("deliveries to "+subscription, len(got), 1)
	nack := map[string]any{"receipts": []string{got[0].Receipt}, "class": client.InvalidPayload}
	d.OK(d.http.Do(d.Context(), http.MethodPost, client.Path("v1", "subscriptions", subscription, "nack"), nack, nil))
}

func (d *doors) joinShareGroup(name string) *kgo.Client {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	d.Must(request.RequestWith(d.Context(), d.kafka()))
	return d.kafka(kgo.ShareGroup(name), kgo.ConsumeTopics(topic))
}

func (d *doors) answerShared(member *kgo.Client, status kgo.AckStatus) string {
	ctx, cancel := context.WithTimeout(d.Context(), sqstest.Patience)
	defer cancel()
	for {
		if records := member.PollFetches(ctx).Records(); len(records) > 0 {
			records[0].Ack(status)
			d.OK(member.FlushAcks(ctx))
			return string(records[0].Value)
		}
		d.OK(ctx.Err())
	}
}

func TestEveryDoorDeliversItsOwnCorrectedBody(t *testing.T) {
	d, sent := open(t), newParcel("broken")
	d.createKafkaTopic(topic)
	d.createKafkaTopic("morgue")
	d.subscribe()
	for _, name := range []string{"push", "forwarding", "untouched"} {
		d.Must(d.http.PutSubscription(d.Context(), client.Subscription{Name: name, Bindings: []client.Binding{{Topic: topic}}}))
	}
	member := d.joinShareGroup("shared")
	d.publishKafka(topic, sent)
	log, err := d.http.Events(d.Context(), topic, client.EventQuery{})
	d.OK(err)
	dead := client.Selection{Filter: client.Filter{EventID: log.Events[0].ID}}

	corrected := func(subscription string) parcel {
		p := sent
		p.Body = "corrected for " + subscription
		return p
	}
	d.Equal("the share group's first", d.answerShared(member, kgo.AckReject), sent.Body)
	for _, name := range []string{"http", "amqp", "sqs", "push", "forwarding", "shared"} {
		if name != "shared" {
			d.refuseOverHTTP(name)
		}
		d.Must(d.http.RedriveWithBody(d.Context(), name, dead, []byte(corrected(name).Body)))
	}
	d.Equal("over HTTP", d.receiveHTTP("http"), corrected("http"))
	d.Equal("over AMQP", d.receiveAMQP("amqp"), corrected("amqp"))
	d.Equal("over SQS", d.receiveSQS("sqs"), corrected("sqs"))
	d.Equal("in a share group", d.answerShared(member, kgo.AckAccept), corrected("shared").Body)
	d.Equal("to another subscription", d.receiveHTTP("untouched"), sent)
	d.Equal("in the log", d.receiveKafka(topic), sent)

	// The rest come from what a killed server had stored.
	member.Close()
	d.OK(d.server.Restart(d.Context()))
	d.http.Close()
	d.http, err = client.New(d.server.URL(), client.Options{})
	d.OK(err)
	d.t.Cleanup(d.http.Close)
	d.Must(d.http.PatchSubscription(d.Context(), "forwarding", map[string]any{"forward": client.Forward{Topic: "morgue"}}))
	d.refuseOverHTTP("forwarding")
	d.Equal("in the dead-letter topic", d.receiveKafka("morgue"), corrected("forwarding"))

	verifier, err := receiver.NewVerifier(pushSecret)
	d.OK(err)
	pushed := make(chan string, 16)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if delivery, err := verifier.Verify(r); err != nil {
			pushed <- err.Error()
		} else {
			pushed <- string(delivery.Body)
		}
	}))
	defer endpoint.Close()
	d.Must(d.http.PatchSubscription(d.Context(), "push", map[string]any{"push": client.Push{URL: endpoint.URL, Secret: pushSecret}}))
	select {
	case body := <-pushed:
		d.Equal("pushed, with a signature that holds", body, corrected("push").Body)
	case <-time.After(sqstest.Patience):
		t.Fatal("nothing was pushed")
	}
}
