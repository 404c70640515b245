package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"waybill/client"
	"waybill/internal/door/sqs/sqstest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

// moto is reached by Waybill through the proxy, and by the test directly.
type moto struct {
	*proxy
	api *sqs.Client
}

func (m moto) newQueue(t *testing.T) queue { return m.create(t, uniqueName()+".fifo") }

func (m moto) newLimitedQueue(t *testing.T) limitedQueue {
	dead := uniqueName() + ".fifo"
	q := limitedQueue{deadLetters: m.create(t, dead), queue: m.newQueue(t)}
	policy := fmt.Sprintf(`{"maxReceiveCount": %d, "deadLetterTargetArn": "arn:aws:sqs:us-east-1:123456789012:%s"}`, deliveryLimit, dead)
	sure(m.api.SetQueueAttributes(t.Context(), &sqs.SetQueueAttributesInput{
		QueueUrl: &q.source.SQS.QueueURL, Attributes: map[string]string{"RedrivePolicy": policy},
	}))(t)
	return q
}

func (m moto) create(t *testing.T, name string) queue {
	ctx, attributes := t.Context(), map[string]string{"VisibilityTimeout": "2"}
	if strings.HasSuffix(name, ".fifo") {
		attributes["FifoQueue"] = "true"
	}
	url := sure(m.api.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes}))(t).QueueUrl
	settings := &client.SQSDestination{QueueURL: "https://" + m.addr + "/123456789012/" + name, AccessKeyID: "any", SecretAccessKey: "dummy-secret", TLS: m.settings()}
	return queue{
		source: sourceOf(settings), push: client.Push{SQS: settings},
		send: func(messages ...message) {
			for batch := range slices.Chunk(messages, 10) {
				m.send(t, url, batch)
			}
		},
		take: func() []message { return m.take(ctx, t, url) },
	}
}

func sourceOf(q *client.SQSDestination) client.Source {
	return client.Source{SQS: &client.SQSSource{QueueURL: q.QueueURL, AccessKeyID: q.AccessKeyID, SecretAccessKey: q.SecretAccessKey, TLS: q.TLS}}
}

func (m moto) send(t *testing.T, url *string, messages []message) {
	input := &sqs.SendMessageBatchInput{QueueUrl: url}
	for i, message := range messages {
		entry := types.SendMessageBatchRequestEntry{
			Id: new(strconv.Itoa(i)), MessageBody: &message.body, MessageGroupId: &message.key, MessageDeduplicationId: new(uniqueName()),
			MessageAttributes: map[string]types.MessageAttributeValue{},
		}
		for name, value := range message.headers {
			entry.MessageAttributes[name] = types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
		}
		input.Entries = append(input.Entries, entry)
	}
	if failed := sure(m.api.SendMessageBatch(t.Context(), input))(t).Failed; len(failed) > 0 {
		t.Fatal(aws.ToString(failed[0].Message))
	}
}

func (m moto) take(ctx context.Context, t *testing.T, url *string) (messages []message) {
	received := sure(m.api.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl: url, MaxNumberOfMessages: 10, VisibilityTimeout: 600,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	}))(t).Messages
	done := &sqs.DeleteMessageBatchInput{QueueUrl: url}
	for i, r := range received {
		taken := message{r.Attributes["MessageGroupId"], *r.Body, map[string]string{"dedup id": r.Attributes["MessageDeduplicationId"]}}
		for name, value := range r.MessageAttributes {
			taken.headers[name] = aws.ToString(value.StringValue)
		}
		messages = append(messages, taken)
		done.Entries = append(done.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: r.ReceiptHandle})
	}
	if len(received) > 0 {
		sure(m.api.DeleteMessageBatch(ctx, done))(t)
	}
	return messages
}

func (m moto) loseAcks() { m.loseFrom("DeleteMessageBatch") }

// interrupt only cuts moto off, which would lose its queues in a restart.
func (m moto) interrupt(_ *testing.T, during func()) {
	m.setDown(true)
	during()
	m.setDown(false)
}

func TestSQS(t *testing.T) {
	t.Parallel()
	server := sure(peers.StartMoto(t.Context(), t.TempDir()))(t)
	t.Cleanup(server.Kill)
	m := moto{newProxy(t, server.Addr), sqstest.NewClient(server.URL(), "any", "any")}
	t.Run("everything carries over", func(t *testing.T) { carriesEverything(t, m) })
	t.Run("an unfit message", func(t *testing.T) {
		setsAside(t, m, message{"k", "!", map[string]string{"waybill-body-encoding": "base64"}}, "encoding")
	})
	t.Run("an oversized event", func(t *testing.T) { deadLettersOnlyTheOversized(t, m.newQueue(t).push, 1<<20) })
	t.Run("the time carries over", func(t *testing.T) { carriesTheTime(t, m) })
	t.Run("failing commits", func(t *testing.T) { outlastsFailingCommits(t, m.newLimitedQueue(t)) })
	t.Run("a short disk", func(t *testing.T) { outlastsRestartsOnAShortDisk(t, m.newLimitedQueue(t)) })
	t.Run("held messages", m.keepsHiddenWhatItHolds)
	t.Run("no permission to extend", m.takesNoMoreWhileItHolds)
	t.Run("a slow commit", m.outlastsTheVisibilityTimeout)
	t.Run("a replay", m.deliversAReplay)
	t.Run("a standard queue", m.fitsAStandardQueue)
	t.Run("crashes", func(t *testing.T) { survivesCrashes(t, m) })
}

// keepsHiddenWhatItHolds has another consumer ask for two visibility timeouts.
func (m moto) keepsHiddenWhatItHolds(t *testing.T) {
	r, q := newRig(t), m.newQueue(t)
	r.read("in", q.source)
	r.awaitSource("in", drained)
	must(t, r.DeleteTopic(r.ctx, "orders"))
	q.send(numbered(0, 1)...)
	r.awaitSource("in", failing)
	for range 16 {
		time.Sleep(250 * time.Millisecond)
		if got := q.take(); len(got) > 0 {
			t.Fatalf("another consumer was given %+v", got)
		}
	}
	sure(r.PutTopic(r.ctx, client.Topic{Name: "orders"}))(t)
	r.wantLog(1)
}

// takesNoMoreWhileItHolds has one message become visible again while it is held, and the source's
// other receivers leave it alone.
func (m moto) takesNoMoreWhileItHolds(t *testing.T) {
	r, q := newRig(t), m.newLimitedQueue(t)
	q.source.SQS.Concurrency = 2 * deliveryLimit
	m.loseFrom("ChangeMessageVisibility")
	defer m.cut()
	r.read("in", q.source)
	r.awaitSource("in", drained)
	must(t, r.DeleteTopic(r.ctx, "orders"))
	q.send(numbered(0, 1)...)
	r.awaitSource("in", failing)
	time.Sleep((deliveryLimit + 2) * 2 * time.Second) // that many visibility timeouts, in which nothing must happen
	sure(r.PutTopic(r.ctx, client.Topic{Name: "orders"}))(t)
	q.wantAllRead(r, 1)
}

// outlastsTheVisibilityTimeout holds the commit up by taking the topic away, and keeps the source
// from extending the timeout. Meanwhile the same messages are given to another consumer.
func (m moto) outlastsTheVisibilityTimeout(t *testing.T) {
	r, q := newRig(t), m.newQueue(t)
	q.source.SQS.Concurrency = 2
	m.loseFrom("ChangeMessageVisibility")
	defer m.cut()
	r.read("in", q.source)
	r.awaitSource("in", drained)
	must(t, r.DeleteTopic(r.ctx, "orders"))
	q.send(numbered(0, keys)...)
	r.awaitSource("in", func(s *client.SourceStats) bool { return strings.Contains(s.LastError, `topic "orders" not found`) })
	eventually(t, func() error {
		peek := &sqs.ReceiveMessageInput{QueueUrl: &q.source.SQS.QueueURL}
		if len(sure(m.api.ReceiveMessage(r.ctx, peek))(t).Messages) == 0 {
			return errors.New("no visibility timeout has run out")
		}
		return nil
	})
	sure(r.PutTopic(r.ctx, client.Topic{Name: "orders"}))(t)
	r.awaitSource("in", func(s *client.SourceStats) bool { return drained(s) && s.Published == keys })
	r.wantLog(keys)
}

func (m moto) deliversAReplay(t *testing.T) {
	r, q := newRig(t), m.newQueue(t)
	r.pushTo("out", q.push)
	r.publish(client.Event{Key: "k", Body: []byte("x")})
	first := takeOnce(t, q, 1)[0].headers
	r.awaitSubscription("out", func(s *client.Stats) bool { return s.Delivered == 1 })
	sure(r.Replay(r.ctx, "out", client.Earliest, false))(t)
	again := takeOnce(t, q, 1)[0].headers
	if key := first["waybill-idempotency-key"]; first["dedup id"] != key || again["waybill-idempotency-key"] != key || again["waybill-generation"] != "1" {
		t.Errorf("got %v and then %v", first, again)
	}
}

func (m moto) fitsAStandardQueue(t *testing.T) {
	r := newRig(t)
	q := m.create(t, uniqueName())
	r.pushTo("out", q.push)
	headers := map[string]string{"no good": "x", "AWS.x": "x", "empty": ""}
	for i := range 12 {
		headers[fmt.Sprint("h", i)] = "x"
	}
	r.publish(client.Event{Key: "k", Body: []byte("x"), Headers: headers})
	got := takeOnce(t, q, 1)[0].headers
	if delete(got, "dedup id"); len(got) != 10 || got["waybill-key"] != "k" || got["waybill-headers-omitted"] != "8" {
		t.Errorf("the attributes are %v", got)
	}
}

// TestSQSCredentials uses Waybill's own door, because moto takes any keys.
func TestSQSCredentials(t *testing.T) {
	t.Parallel()
	const secret = "the-right-secret-0123456789"
	upstream := harness.StartForTest(t, harness.Options{
		Settings: "users: [{name: bridge, secret_env: SECRET, roles: [admin]}]", Env: []string{"SECRET=" + secret},
	})
	r, url := newRig(t), "http://"+upstream.SQS+"/000000000000/missing"
	for _, wrong := range []struct {
		secret string
		class  client.Class
		cause  string
	}{{"a-wrong-secret", "auth", "SignatureDoesNotMatch"}, {secret, "rejected", "does not exist"}} {
		settings := &client.SQSDestination{QueueURL: url, AccessKeyID: "bridge", SecretAccessKey: wrong.secret}
		r.wantSourceFault(sourceOf(settings), wrong.cause)
		r.wantPushFault(client.Push{SQS: settings}, wrong.class, wrong.cause)
		r.wantNotLogged(wrong.secret)
	}
}

// The role comes from a web identity, as on EKS, and both STS and SQS are the test's own.
func TestSQSWithTheServersIdentity(t *testing.T) {
	t.Parallel()
	const secret = "the-roles-secret-0123456789"
	upstream := harness.StartForTest(t, harness.Options{
		Settings: "users: [{name: role, secret_env: SECRET, roles: [admin]}]", Env: []string{"SECRET=" + secret},
	})
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("WebIdentityToken") != "the-token" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>role</AccessKeyId>
			<SecretAccessKey>%s</SecretAccessKey><SessionToken>session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, secret)
	}))
	defer sts.Close()
	token, account := filepath.Join(t.TempDir(), "token"), "http://"+upstream.SQS+"/000000000000/"
	must(t, os.WriteFile(token, []byte("the-token"), 0o600))
	r := newRigWith(t, harness.Options{
		Settings: fmt.Sprintf(`aws: {lend_identity: {default: ["%sshop-*"], other: ["%[1]s*"]}}`, account),
		Env: []string{
			// The chain ignores AWS_ENDPOINT_URL. The proxy keeps any other request that it makes on this machine.
			"AWS_ENDPOINT_URL_STS=" + sts.URL, "HTTPS_PROXY=" + sts.URL, "NO_PROXY=", "no_proxy=",
			"AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=",
			"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
			"AWS_ROLE_ARN=arn:aws:iam::000000000000:role/waybill", "AWS_WEB_IDENTITY_TOKEN_FILE=" + token,
		},
	})
	sure(sqstest.NewClient("http://"+upstream.SQS, "role", secret).CreateQueue(r.ctx, &sqs.CreateQueueInput{QueueName: new("shop-orders")}))(t)

	r.wantSourceFault(client.Source{SQS: &client.SQSSource{QueueURL: account + "payroll", ServerIdentity: true}}, "lend_identity")
	r.wantPushFault(client.Push{SQS: &client.SQSDestination{QueueURL: account + "payroll", ServerIdentity: true}}, "auth", "lend_identity")

	sure(r.PutSubscription(r.ctx, client.Subscription{Name: "out", Push: &client.Push{SQS: &client.SQSDestination{QueueURL: account + "shop-orders", ServerIdentity: true}}}))(t)
	sure(r.Enqueue(r.ctx, "out", client.Event{Body: []byte("there and back")}))(t)
	r.read("back", client.Source{SQS: &client.SQSSource{QueueURL: account + "shop-orders", ServerIdentity: true}})
	if got := r.awaitEvents(1)[0]; string(got.Body) != "there and back" {
		t.Errorf("got %+v", got)
	}
	r.wantNotLogged(secret)
}
