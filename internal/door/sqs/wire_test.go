package sqs_test

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
)

func TestQueryProtocol(t *testing.T) {
	f := start(t, door.Config{})
	f.want(f.form("Action=CreateQueue&QueueName=q&Attribute.Name=VisibilityTimeout&Attribute.Value=0&Tag.1.Key=k&Tag.1.Value=v"),
		200, `<CreateQueueResponse xmlns="http://queue.amazonaws.com/doc/2012-11-05/"><CreateQueueResult><QueueUrl>`+f.url+"/000000000000/q<")
	f.want(f.request("GET", "/000000000000/q/?Action=ListQueueTags", ""), 200, "<Tag><Key>k</Key><Value>v</Value></Tag>")
	f.want(f.form("Action=SendMessage&QueueUrl=q&MessageBody=%3Ca%3E%0D&MessageAttribute.1.Name=raw"+
		"&MessageAttribute.1.Value.DataType=Binary&MessageAttribute.1.Value.BinaryValue=AP8%3D"), 200, "<MD5OfMessageAttributes>")
	f.want(f.form("Action=ReceiveMessage&QueueUrl=q&AttributeName=All&MessageAttributeName.1=raw"), 200, "<Body>&lt;a&gt;&#xD;</Body>",
		"<Attribute><Name>ApproximateReceiveCount</Name><Value>1</Value></Attribute>",
		"<MessageAttribute><Name>raw</Name><Value><DataType>Binary</DataType><BinaryValue>AP8=</BinaryValue></Value></MessageAttribute>")
	f.want(f.form("Action=DeleteQueue&QueueUrl=absent"), 400, "<Error><Type>Sender</Type><Code>"+sqstest.NoQueue+"</Code>")
}

func TestQueryBatchKeepsTheOrderOfItsNumbers(t *testing.T) {
	f := start(t, door.Config{})
	q, bodies := f.Standard(), sqstest.Numbered("m", 10)
	form := "Action=SendMessageBatch&QueueUrl=" + q.Name()
	for i, body := range bodies {
		form += fmt.Sprintf("&SendMessageBatchRequestEntry.%[1]d.Id=%[2]s&SendMessageBatchRequestEntry.%[1]d.MessageBody=%[2]s", i+1, body)
	}
	f.want(f.form(form), 200, "<SendMessageBatchResultEntry><Id>m9</Id>")
	q.Take(bodies...)
}

func TestErrorsHaveTheSDKsTypes(t *testing.T) {
	f := start(t, door.Config{})
	_, err := f.Client.GetQueueUrl(f.Context(), &sqs.GetQueueUrlInput{QueueName: new("absent")})
	if _, ok := errors.AsType[*types.QueueDoesNotExist](err); !ok {
		t.Errorf("got %v, want QueueDoesNotExist", err)
	}
}

func TestMalformedRequests(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Create("q", nil)
	for form, code := range map[string]string{
		"": "MissingAction", "Action=Fly": "InvalidAction", "Action=%zz": "MalformedInput", "Action=PurgeQueue": "MissingParameter",
		"Action=ListQueues&Action=DeleteQueue":                 "MalformedInput",
		"Action=ListQueues&MaxResults=ten":                     sqstest.BadParameter,
		"Action=ListQueues&NextToken=*":                        sqstest.BadParameter,
		"Action=SendMessage&QueueUrl=q&MessageBody=%ff":        "InvalidMessageContents",
		"Action=AddPermission&QueueUrl=q":                      "MissingParameter",
		"Action=ListQueues" + strings.Repeat("&a.b.c=1", 5000): "MalformedInput",
	} {
		f.want(f.form(form), 400, "<Code>"+code+"</Code>")
	}
	f.want(f.json("SendMessage", `{"QueueUrl":`), 400, "SerializationException")
	f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":7}`), 400, "MessageBody")
	f.want(f.json("SendMessageBatch", `{"QueueUrl":"q","Entries":[`+strings.Repeat("{},", 5000)+`{}]}`), 400, "at most 2000 parameters")
	commas := strings.Repeat(`\",`, 5000)
	q.Send(commas)
	q.Take(commas)
	for _, broken := range []string{`\ud83d`, `\ude9a\ud83d`, `a\ud83d\n`, "\xff", `\uffff`} {
		f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":"`+broken+`"}`), 400, "InvalidMessageContents")
	}
	f.want(f.json("SendMessage", `{"QueueUrl":"q","MessageBody":"\ud83d\ude9a \\ud83d"}`), 200)
	q.Take(`🚚 \ud83d`)
}

func TestOversizedRequestIsRefusedUnread(t *testing.T) {
	const size = 8<<20 + 1
	for declared, wantUnread := range map[int64]int{size: size, -1: 0} {
		body := strings.NewReader(strings.Repeat("x", size))
		r, w := httptest.NewRequest("POST", "/", body), httptest.NewRecorder()
		r.ContentLength = declared
		door.New(door.Config{}).ServeHTTP(w, r)
		if w.Code != 413 || body.Len() != wantUnread {
			t.Errorf("declared %d: status %d with %d bytes unread", declared, w.Code, body.Len())
		}
	}
}

// FuzzRequest wants a well-formed answer that blames the sender, whatever is sent.
func FuzzRequest(f *testing.F) {
	f.Add("", "Action=CreateQueue&QueueName=q.fifo&Attribute.1.Name=FifoQueue&Attribute.1.Value=true", "")
	f.Add("", "Action=DeleteMessageBatch&QueueUrl=q.fifo&DeleteMessageBatchRequestEntry.1.Id=a&DeleteMessageBatchRequestEntry.1.ReceiptHandle=rAQEBAQ.1", "")
	f.Add("SendMessageBatch", `{"QueueUrl":"q.fifo","Entries":[{"Id":"a","MessageBody":"\ud83d\ude9a","MessageGroupId":"g","MessageDeduplicationId":"d",`+
		`"MessageAttributes":{"n":{"DataType":"Number","StringValue":"1e3"}}}]}`, "AWS4-HMAC-SHA256 Credential=a/20260101/r/sqs/aws4_request, SignedHeaders=host, Signature=0")
	f.Add("SetQueueAttributes", `{"QueueUrl":"q.fifo","Attributes":{"RedrivePolicy":"{\"deadLetterTargetArn\":\"arn:aws:sqs:r:0:d\"}"}}`, "")
	f.Add("CancelMessageMoveTask", `{"TaskHandle":"1-A"}`, "")
	handler := door.New(door.Config{Directory: brokertest.NewRegistry(f, broker.Options{})})
	f.Fuzz(func(t *testing.T, target, body, authorization string) {
		if strings.Contains(strings.ToLower(body), "wait") {
			t.Skip("a long poll would only slow the search")
		}
		r, w := httptest.NewRequest("POST", "/", strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("X-Amz-Target", target)
		r.Header.Set("Authorization", authorization)
		handler.ServeHTTP(w, r)
		parse := json.Unmarshal
		if target == "" {
			parse = xml.Unmarshal
		}
		if err := parse(w.Body.Bytes(), &struct{}{}); err != nil || w.Code >= 500 {
			t.Fatalf("status %d, %v: %s", w.Code, err, w.Body)
		}
	})
}
