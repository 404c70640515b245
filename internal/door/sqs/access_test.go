package sqs_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"waybill/internal/access/auth"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
)

func startWithUsers(t *testing.T) *fixture {
	users, err := auth.NewUsers(
		auth.User{Name: "admin", Secret: "admin-secret", Roles: auth.Admin},
		auth.User{Name: "sender", Secret: "sender-secret", Roles: auth.Publish},
		auth.User{Name: "worker", Secret: "worker-secret", Roles: auth.Consume},
		auth.User{Name: "tenant", Secret: "tenant-secret", Roles: auth.Admin, Namespace: "other"},
	)
	if err != nil {
		t.Fatal(err)
	}
	return start(t, door.Config{Users: users})
}

func (f *fixture) as(user string) *sqstest.Session {
	return &sqstest.Session{T: f.T, Client: sqstest.NewClient(f.url, user, user+"-secret")}
}

// signed signs as the admin, with AWS's own signer.
func (f *fixture) signed(r *http.Request, service string, at time.Time) *http.Request {
	digest := sha256.New()
	body, err := r.GetBody()
	f.OK(err)
	f.Must(io.Copy(digest, body))
	f.OK(v4.NewSigner().SignHTTP(f.Context(), aws.Credentials{AccessKeyID: "admin", SecretAccessKey: "admin-secret"},
		r, fmt.Sprintf("%x", digest.Sum(nil)), service, "eu-west-1", at))
	return r
}

func TestSignatures(t *testing.T) {
	f := startWithUsers(t)
	f.as("admin").Create("q", nil)
	list := func(key, secret string) error {
		return sqstest.Err(sqstest.NewClient(f.url, key, secret).ListQueues(f.Context(), &sqs.ListQueuesInput{}))
	}
	f.Refused(list("admin", "sender-secret"), "SignatureDoesNotMatch")
	f.Refused(list("nobody", "admin-secret"), "InvalidClientTokenId")
	f.want(f.form("Action=ListQueues"), 403, "MissingAuthenticationToken")
	f.want(f.request("POST", "/", "Action=ListQueues", "Authorization", "Bearer admin-secret"), 400, "IncompleteSignature")

	now := time.Now()
	get := f.request("GET", "/a%20b/q?Action=GetQueueAttributes&AttributeName.1=QueueArn&x=b+c&x-y=%2F~", "", "X-Note", " two   words ")
	f.want(f.signed(get, "sqs", now.Add(-10*time.Minute)), 200, "arn:aws:sqs:eu-west-1:000000000000:q")
	f.want(f.signed(f.form("Action=ListQueues"), "s3", now), 403, "SignatureDoesNotMatch")
	f.want(f.signed(f.form("Action=ListQueues"), "sqs", now.Add(-16*time.Minute)), 403, "Signature expired")
	f.want(f.signed(f.form("Action=ListQueues"), "sqs", now.Add(time.Hour)), 403, "Signature expired")

	for _, signed := range []string{"x-amz-date", "host;host", "host;x-a;X-A"} {
		r := f.signed(f.form("Action=ListQueues"), "sqs", now)
		r.Header.Set("Authorization", r.Header.Get("Authorization")+", SignedHeaders="+signed)
		f.want(r, 400, "IncompleteSignature")
	}

	for name, change := range map[string]func(*http.Request){
		"body":   func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(`{"QueueUrl":"r"}`)) },
		"action": func(r *http.Request) { r.Header.Set("X-Amz-Target", "AmazonSQS.DeleteQueue") },
		"path":   func(r *http.Request) { r.URL.Path = "/other" },
		"query":  func(r *http.Request) { r.URL.RawQuery = "a=b" },
	} {
		t.Log("changed after signing:", name)
		r := f.signed(f.json("ListQueueTags", `{"QueueUrl":"q"}`), "sqs", now)
		change(r)
		f.want(r, 403, "SignatureDoesNotMatch")
	}
}

func TestRoles(t *testing.T) {
	f := startWithUsers(t)
	f.as("admin").Create("q", nil)
	sender, worker := f.as("sender").Open("q"), f.as("worker").Create("q", nil)
	sender.Send("a")
	f.Refused(sqstest.Err(sender.TryReceive(sqs.ReceiveMessageInput{})), "AccessDenied")
	m := worker.Take("a")[0]
	for _, err := range []error{
		sender.Delete(m), sender.Hide(m, 0), sqstest.Err(worker.TrySend(sqs.SendMessageInput{})),
		worker.Purge(), worker.Remove(), worker.Set("DelaySeconds", "1"), sqstest.Err(worker.StartMove(sqs.StartMessageMoveTaskInput{})),
		sqstest.Err(worker.Client.CreateQueue(f.Context(), &sqs.CreateQueueInput{QueueName: new("new")})),
	} {
		f.Refused(err, "AccessDenied")
	}
	f.OK(worker.Delete(m))
}

func TestAccessKeyChoosesTheNamespace(t *testing.T) {
	f := startWithUsers(t)
	ours := f.as("admin").Create("q", nil)
	ours.Send("ours")
	f.Refused(sqstest.Queue{Session: f.as("tenant"), URL: ours.URL}.Purge(), sqstest.NoQueue)
	f.as("tenant").Create("q", nil).TakeNone()
	ours.Take("ours")
}

func TestOpenServerRefusesWebPages(t *testing.T) {
	f := start(t, door.Config{})
	f.want(f.request("GET", "/?Action=ListQueues", ""), 200)
	f.want(f.request("POST", "/", "Action=ListQueues", "Origin", "http://site.example"), 403, "AccessDenied")
	f.want(f.request("GET", "/?Action=ListQueues", "", "Sec-Fetch-Site", "cross-site"), 403, "AccessDenied")
	rebound := f.request("GET", "/?Action=ListQueues", "")
	rebound.Host = "site.example"
	f.want(rebound, 403, "AccessDenied")
}

func TestOnlyCreateQueueCreatesANamespace(t *testing.T) {
	f := startWithUsers(t)
	tenant := f.as("tenant")
	listed, err := tenant.Client.ListQueues(f.Context(), &sqs.ListQueuesInput{})
	f.OK(err)
	f.Equal("queues", len(listed.QueueUrls), 0)
	const noQueue = "AWS.SimpleQueueService.NonExistentQueue"
	f.Refused(sqstest.Err(tenant.Client.GetQueueUrl(f.Context(), &sqs.GetQueueUrlInput{QueueName: new("q")})), noQueue)
	f.Refused(sqstest.Err(tenant.Client.TagQueue(f.Context(), &sqs.TagQueueInput{QueueUrl: new("q"), Tags: map[string]string{"a": "b"}})), noQueue)
	f.Refused(sqstest.Err(tenant.Client.CancelMessageMoveTask(f.Context(), &sqs.CancelMessageMoveTaskInput{TaskHandle: new("1-a")})), "ResourceNotFoundException")
	f.Equal("namespaces", len(f.directory.Namespaces()), 1)
	tenant.Create("q", nil)
	f.Equal("namespaces", len(f.directory.Namespaces()), 2)
}
