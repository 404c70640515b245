package release

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/client"
	wire "waybill/internal/door/kafka/kafkatest"
	"waybill/interop/harness"
)

type object = map[string]any

const signingKey = "not a secret, but long enough"

var sent = client.Event{
	Key: "delivered", Type: "parcel.sent", Version: "2", ContentType: "text/plain", DedupKey: "first",
	Headers: map[string]string{"depot": "north"}, Body: []byte{0, 0xff},
}

// site fills a server of the release, and carries on with the present one at the same addresses.
type site struct {
	t      *testing.T
	server *harness.Waybill
	api    *client.Client
	sqs    *sqs.Client
	pushes chan string

	// These are what the release told its clients.
	placed   client.Placement
	receipt  string
	scans    *kmsg.ProduceRequest
	queueURL *string
}

func newSite(t *testing.T, w *harness.Waybill) *site {
	api, err := client.New(w.URL(), client.Options{})
	must(t, err)
	t.Cleanup(api.Close)
	return &site{t: t, server: w, api: api, pushes: make(chan string, 100), sqs: sqs.New(sqs.Options{
		BaseEndpoint: new("http://" + w.SQS), Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("any", "any", ""),
	})}
}

func (s *site) run(args ...string) string {
	s.t.Helper()
	printed, err := s.server.Run(s.t.Context(), args...)
	must(s.t, err)
	return printed
}

func (s *site) do(method, path string, in any) (out any) {
	s.t.Helper()
	if err := s.api.Do(s.t.Context(), method, "/v1/"+path, in, &out); err != nil {
		s.t.Fatalf("%s %s: %v", method, path, err)
	}
	return out
}

func (s *site) receive(subscription string, count int) []client.Delivery {
	s.t.Helper()
	got, err := s.api.Receive(s.t.Context(), subscription, client.ReceiveOptions{Max: 100})
	if err != nil || len(got) != count {
		s.t.Fatalf("%s gave %+v, and not %d deliveries: %v", subscription, got, count, err)
	}
	return got
}

func (s *site) takePush(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	mac := hmac.New(sha256.New, []byte(signingKey))
	fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
	signed := r.Header.Get("Webhook-Signature") == "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil))
	s.pushes <- fmt.Sprintf("%s for tenant %s, signed %t", body, r.Header.Get("X-Tenant"), signed)
}

func (s *site) fill() {
	t, ctx := s.t, s.t.Context()
	put := func(path string, in object) { t.Helper(); s.do(http.MethodPut, path, in) }
	endpoint := httptest.NewServer(http.HandlerFunc(s.takePush))
	t.Cleanup(endpoint.Close)
	parcels := []object{{"topic": "parcels", "pattern": "parcel.*"}}
	put("topics/parcels", object{"partitions": 2, "retention": "30d", "dedup_window": "2d"})
	put("topics/by-depot", object{"routing": "headers", "bindings": parcels})
	put("topics/scans", object{})
	put("subscriptions/warehouse", object{"bindings": parcels, "lease": "1h", "retry": object{"initial": "10h", "max": "10h"}})
	put("subscriptions/north", object{"bindings": []object{{"topic": "by-depot", "headers": []object{{"name": "depot", "value": "north"}}}}})
	put("subscriptions/hook", object{"bindings": []object{{"topic": "parcels", "pattern": "parcel.held"}}, "push": object{
		"url": endpoint.URL, "secret": "whsec_" + base64.StdEncoding.EncodeToString([]byte(signingKey)), "headers": object{"X-Tenant": "7"},
	}})
	must(t, s.api.Pause(ctx, "hook", ""))
	put("sources/mirror", object{"topic": "parcels", "paused": true, "kafka": object{"brokers": []string{s.server.Kafka}, "topic": "scans"}})

	var err error
	s.placed, err = s.api.Publish(ctx, "parcels", sent)
	must(t, err)
	for _, key := range []string{"leased", "failed", "dead", "discarded"} {
		_, err = s.api.Publish(ctx, "parcels", client.Event{Key: key, Type: "parcel.sent", Body: []byte(key)})
		must(t, err)
	}
	got := s.receive("warehouse", 5)
	s.receipt = got[1].Receipt
	_, ackErr := s.api.Ack(ctx, "warehouse", got[0].Receipt)
	_, failErr := s.api.Nack(ctx, "warehouse", client.Failure{Class: client.Timeout, Excerpt: "too slow", RetryAfter: client.Duration(time.Hour)}, got[2].Receipt)
	_, killErr := s.api.Nack(ctx, "warehouse", client.Failure{Class: client.InvalidPayload, Excerpt: "no address"}, got[3].Receipt, got[4].Receipt)
	_, discardErr := s.api.Discard(ctx, "warehouse", client.Selection{Filter: client.Filter{Key: "discarded"}})
	_, publishErr := s.api.PublishBatch(ctx, "parcels", []client.Event{
		{Key: "dead", Type: "parcel.held", Body: []byte("behind")},
		{Key: "later", Type: "parcel.due", Delay: client.Duration(time.Hour)},
	})
	must(t, errors.Join(ackErr, failErr, killErr, discardErr, publishErr))
	s.run("--namespace", "other", "topic", "create", "parcels")
	s.run("--namespace", "other", "publish", "parcels", "elsewhere")

	kafka := wire.Dial(t, s.server.Kafka)
	producer := wire.Do[*kmsg.InitProducerIDResponse](kafka, kmsg.NewPtrInitProducerIDRequest()).ProducerID
	s.scans = wire.Produce("scans", 0, wire.Batch(wire.From(producer, 0, 0), "in", "out"))
	want(t, "a produce", wire.Code(kafka.Produced(s.scans).ErrorCode), "NONE")
	kafka.Committed(wire.Commit("billing", "scans", 0, 1))

	queue, err := s.sqs.CreateQueue(ctx, &sqs.CreateQueueInput{
		QueueName: new("returns"), Attributes: map[string]string{"DelaySeconds": "600"}, Tags: map[string]string{"team": "depot"},
	})
	must(t, err)
	s.queueURL = queue.QueueUrl
	s.sendReturn()
}

func (s *site) sendReturn() {
	_, err := s.sqs.SendMessage(s.t.Context(), &sqs.SendMessageInput{QueueUrl: s.queueURL, MessageBody: new("returned")})
	must(s.t, err)
}

func (s *site) answers() object {
	answers := object{}
	for _, path := range []string{
		"topics/parcels", "topics/by-depot", "topics/scans", "topics/parcels/events", "topics/scans/events",
		"subscriptions", "subscriptions/warehouse/deliveries", "subscriptions/north/deliveries", "subscriptions/hook/deliveries",
		"subscriptions/returns/deliveries", "sources/mirror", "groups/billing", "actions",
	} {
		answers[path] = s.do(http.MethodGet, path, nil)
	}
	// Two empty lists would agree too.
	for path, list := range map[string]string{
		"topics/parcels/events": "events", "subscriptions/warehouse/deliveries": "deliveries", "groups/billing": "offsets", "actions": "actions",
	} {
		if items, _ := answers[path].(object)[list].([]any); len(items) == 0 {
			s.t.Fatalf("%s has no %s: %v", path, list, answers[path])
		}
	}
	return answers
}

// goOn uses what no listing shows.
func (s *site) goOn() {
	t, ctx := s.t, s.t.Context()
	repeat, err := s.api.Publish(ctx, "parcels", sent)
	must(t, err)
	want(t, "a repeat of a dedup key", []any{repeat.ID, repeat.Duplicate}, []any{s.placed.ID, true})
	results, err := s.api.Ack(ctx, "warehouse", s.receipt)
	must(t, err)
	want(t, "an ack of the old lease", results, []client.Result{client.OK})
	s.receive("warehouse", 0)
	s.run("dead", "redrive", "warehouse", "--all")
	redriven := s.receive("warehouse", 1)[0]
	want(t, "the dead letter", string(redriven.Body), "dead")
	_, err = s.api.Ack(ctx, "warehouse", redriven.Receipt)
	must(t, err)
	want(t, "what waited behind it", string(s.receive("warehouse", 1)[0].Body), "behind")

	_, err = s.api.Publish(ctx, "parcels", client.Event{Type: "parcel.sent", Headers: sent.Headers, Body: []byte("new")})
	must(t, err)
	north := s.receive("north", 2)
	want(t, "an old and a new event through the bindings",
		[]any{north[0].IdempotencyKey, north[0].Body, string(north[1].Body)}, []any{s.placed.ID + ":north", sent.Body, "new"})
	want(t, "another namespace", s.run("--namespace", "other", "tail", "parcels", "--from", "earliest", "--no-follow", "--raw"), "elsewhere\n")

	must(t, s.api.Resume(ctx, "hook", ""))
	select {
	case push := <-s.pushes:
		want(t, "the push", push, "behind for tenant 7, signed true")
	case <-time.After(wire.Patience):
		t.Error("no push came")
	}
	s.goOnOverKafka()
	s.goOnOverSQS()
}

func (s *site) goOnOverKafka() {
	kafka := wire.Dial(s.t, s.server.Kafka)
	again := kafka.Produced(s.scans)
	want(s.t, "a producer's repeat", []any{wire.Code(again.ErrorCode), again.BaseOffset}, []any{"NONE", int64(0)})
	kafka.Produced(wire.Produce("scans", 0, wire.Batch(nil, "back")))
	batches := wire.Batches(kafka.Fetched(wire.Fetch("scans", 0, 0)).RecordBatches)
	if len(batches) != 2 || batches[0].PartitionLeaderEpoch != 0 || batches[1].PartitionLeaderEpoch <= 0 {
		s.t.Errorf("want the old batch at epoch 0 and then a new one, got %+v", batches)
	}
	// A consumer that runs through the upgrade asks this, and must not be sent back.
	end := wire.Do[*kmsg.OffsetForLeaderEpochResponse](kafka, &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: "scans", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
	}}).Topics[0].Partitions[0]
	want(s.t, "the end of epoch 0", end.EndOffset, 2)
}

func (s *site) goOnOverSQS() {
	t, ctx := s.t, s.t.Context()
	s.sendReturn()
	queue, queueErr := s.sqs.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: s.queueURL, AttributeNames: []types.QueueAttributeName{"All"}})
	tags, tagsErr := s.sqs.ListQueueTags(ctx, &sqs.ListQueueTagsInput{QueueUrl: s.queueURL})
	must(t, errors.Join(queueErr, tagsErr))
	want(t, "DelaySeconds", queue.Attributes["DelaySeconds"], "600")
	want(t, "the delayed messages, old and new", queue.Attributes["ApproximateNumberOfMessagesDelayed"], "2")
	want(t, "the tags", tags.Tags, map[string]string{"team": "depot"})
}
