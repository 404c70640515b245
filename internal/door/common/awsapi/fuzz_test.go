package awsapi

import (
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"testing"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/base/fuzztest"
	"waybill/internal/event"
)

func FuzzSignature(f *testing.F) {
	const date = "20260102T030405Z"
	now, _ := time.Parse(signingTime, date)
	f.Add(signingAlgorithm+" Credential=ann/20260102/eu-west-1/sqs/aws4_request, SignedHeaders=content-length;host;x-amz-date, Signature=00", date, "b=%20&a=+&a")
	f.Add(signingAlgorithm+" Credential=ann////,SignedHeaders=;,Signature=,", "", "%")
	users, err := auth.NewUsers(auth.User{Name: "ann", Secret: "a secret that the fuzzer has not seen", Roles: auth.Admin})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, header, date, query string) {
		r := &http.Request{Method: http.MethodPost, Host: "localhost", URL: &url.URL{Path: "/", RawQuery: query}, Header: http.Header{"Authorization": {header}, "X-Amz-Date": {date}}}
		fuzztest.InProportion(t, len(header)+len(date)+len(query), func() {
			if c, err := parseAuthorization(header); err == nil && c.checkScope(r, SignedFor(r), now) == nil && c.verify(users, r, nil) == nil {
				t.Errorf("%q passed for a signature", header)
			}
		})
	})
}

// FuzzParameter reads its input as the form of a Query request, an access policy, and an event's stored properties.
func FuzzParameter(f *testing.F) {
	f.Add("Delay=3&Entry.member.1.Id=a&Entry.member.1.Attribute.entry.1.Name=n&Entry.member.1.Attribute.entry.1.Value.BinaryValue=AA%3D%3D&Name.2=b&Name.1=a")
	f.Add("Tag.Key=k&Tag.Value=v&Name=only")
	f.Add(`{"Statement": {"Sid": "old"}}`)
	f.Add(string(Properties{Sender: "ann", Subject: "s", Variants: map[string]string{"sqs": "text"}}.Pack()))
	type input struct {
		Delay *int
		Name  []string
		Tag   map[string]string
		Entry []struct {
			ID        string `query:"Id"`
			Attribute Named[AttributeValue]
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		fuzztest.InProportion(t, len(text), func() {
			if form, err := ParseForm(text); err == nil {
				var decoded input
				if form.Decode(&decoded) == nil && len(decoded.Name)+len(decoded.Tag)+len(decoded.Entry) > MaxParameters+1 {
					t.Errorf("a form gave more values than it may have: %+v", decoded)
				}
			}
			if policy, err := ParsePolicy(text, "id"); err == nil {
				if policy.Allow("new", "sqs", "q", []string{"1"}, []string{"*"}); !policy.Remove("new") || text != "" && !json.Valid([]byte(text)) {
					t.Errorf("%q was taken for a policy, or lost a statement", text)
				}
			}
			packed := PropertiesOf(&event.Event{Origin: event.SNS, Properties: []byte(text)}).Pack()
			if again := PropertiesOf(&event.Event{Origin: event.SNS, Properties: packed}).Pack(); !reflect.DeepEqual(again, packed) {
				t.Errorf("%q came back as %q", packed, again)
			}
		})
	})
}
