// Package notification makes SNS's envelope. An event is stored as it was published, and is wrapped and
// signed only when a queue's consumer receives it or an endpoint is sent it.
package notification

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"waybill/internal/broker"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/event"
	"waybill/internal/protocol/sqs"
)

// APIVersion is SNS's, by which an unsigned request is told from one for SQS.
const APIVersion = "2010-03-31"

// SignatureVersionNote is where a topic keeps its SignatureVersion.
const SignatureVersionNote = "sns.SignatureVersion"

// Envelope is one of SNS's messages, with its fields in AWS's order.
type Envelope struct {
	Type              string
	MessageID         string `json:"MessageId"`
	SequenceNumber    string `json:",omitempty"`
	Token             string `json:",omitempty"`
	TopicARN          string `json:"TopicArn"`
	Subject           string `json:",omitempty"`
	Message           string
	SubscribeURL      string `json:",omitempty"`
	Timestamp         string
	SignatureVersion  string               `json:",omitempty"`
	Signature         string               `json:",omitempty"`
	SigningCertURL    string               `json:",omitempty"`
	UnsubscribeURL    string               `json:",omitempty"`
	MessageAttributes map[string]attribute `json:",omitempty"`
}

type attribute struct{ Type, Value string }

// TopicOf gives the topic's ARN, with which a subscription's starts.
func TopicOf(subscriptionARN string) string {
	return subscriptionARN[:max(strings.LastIndexByte(subscriptionARN, ':'), 0)]
}

// Body is what a subscriber of that protocol is meant to get.
func Body(e *event.Event, protocol string) []byte {
	if variant, given := awsapi.PropertiesOf(e).Variants[protocol]; given {
		return []byte(variant)
	}
	return e.Body
}

// Recipient is whom an envelope is for.
type Recipient struct {
	SubscriptionARN, Protocol string
	// Subscription is the name of Waybill's, which is part of an idempotency key.
	Subscription string
	// BaseURL is where the recipient reaches the door.
	BaseURL string
}

// New returns an envelope that is yet to be signed.
func New(e *event.Event, to Recipient) *Envelope {
	body := Body(e, to.Protocol)
	n := &Envelope{
		Type: "Notification", MessageID: e.ID.String(), TopicARN: TopicOf(to.SubscriptionARN),
		Subject: awsapi.PropertiesOf(e).Subject, Message: string(body),
		Timestamp:         time.UnixMilli(e.Time).UTC().Format("2006-01-02T15:04:05.000Z"),
		UnsubscribeURL:    to.BaseURL + "/?Action=Unsubscribe&SubscriptionArn=" + QueryValue(to.SubscriptionARN) + "&Version=" + APIVersion,
		MessageAttributes: map[string]attribute{},
	}
	for name, value := range awsapi.AttributesOf(e, to.Subscription) {
		text := string(value.Bytes())
		if value.BaseType() == awsapi.TypeBinary {
			text = base64.StdEncoding.EncodeToString(value.Bytes())
		}
		n.MessageAttributes[name] = attribute{value.DataType, text}
	}
	if !utf8.Valid(body) {
		n.Message = base64.StdEncoding.EncodeToString(body)
		n.MessageAttributes[sqs.BodyEncodingAttribute] = attribute{awsapi.TypeString, "base64"}
	}
	if strings.HasSuffix(n.TopicARN, awsapi.FIFOSuffix) {
		n.SequenceNumber = awsapi.SequenceNumber(e.ID)
	}
	return n
}

// QueryValue escapes an ARN for a link, but for its colons, which AWS leaves too.
func QueryValue(arn string) string { return strings.ReplaceAll(url.QueryEscape(arn), "%3A", ":") }

// Seal signs the envelope and encodes it. As in AWS, that of a FIFO topic has no signature.
func (ss *Signers) Seal(ctx context.Context, ns *broker.Namespace, n *Envelope, baseURL string) ([]byte, error) {
	if n.SequenceNumber == "" {
		signer, err := ss.Of(ctx, ns)
		if err != nil {
			return nil, err
		}
		name, _ := awsapi.ResourceIn(n.TopicARN, "sns")
		topic, _ := ns.Topics.Settings(name) // A message outlives its topic, and then has the default.
		n.SignatureVersion = cmp.Or(topic.Notes[SignatureVersionNote], "1")
		n.SigningCertURL = LinkURL(baseURL, ns.Name()) + signer.CertificateName
		if n.Signature, err = signer.sign(n.SignatureVersion, n.signedText()); err != nil {
			return nil, err
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(n)
	text := bytes.TrimSuffix(out.Bytes(), []byte("\n"))
	// These are the two characters that JSON leaves as they are and SQS cannot carry.
	if bytes.Contains(text, []byte("\xEF\xBF")) {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\uFFFE"), []byte(`\ufffe`)), []byte("\uFFFF"), []byte(`\uffff`))
	}
	return text, err
}

func (n *Envelope) signedText() []byte {
	text := make([]byte, 0, len(n.Message)+256)
	for _, field := range [][2]string{
		{"Message", n.Message}, {"MessageId", n.MessageID}, {"Subject", n.Subject}, {"SubscribeURL", n.SubscribeURL},
		{"Timestamp", n.Timestamp}, {"Token", n.Token}, {"TopicArn", n.TopicARN}, {"Type", n.Type},
	} {
		if field[1] != "" || field[0] == "Message" {
			text = append(append(append(append(text, field[0]...), '\n'), field[1]...), '\n')
		}
	}
	return text
}
