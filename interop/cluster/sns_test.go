package cluster_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"waybill/internal/door/sns/snstest"
	"waybill/interop/harness"
)

func TestSNSHasOneKeyOnEveryNode(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), "")
	through := func(node *harness.Waybill) *snstest.Session {
		return &snstest.Session{T: t, Client: snstest.GoSDK("http://"+node.SQS, appUser, appSecret, nil), Patience: 20 * time.Second}
	}
	through(nodes[0]).Topic()
	owner := nodes.awaitAgreement(t)["default"]
	other := nodes.without(owner)[0]

	s := through(other)
	topic, endpoint := s.Topic(), s.Endpoint()
	_, confirmation := endpoint.Ask(topic)
	s.Visit(confirmation.Text("SubscribeURL"), http.StatusOK)
	link := confirmation.Text("SigningCertURL")
	certificate := s.Visit(link, http.StatusOK)
	s.Equal("the owner's certificate", s.Visit(strings.Replace(link, other.SQS, owner.SQS, 1), http.StatusOK), certificate)

	must(t, owner.Stop())
	eventually(t, "the other node takes over", func() bool {
		_, err := s.Client(t.Context(), "sns", "GetTopicAttributes", topic.And())
		return err == nil
	})
	topic.Publish("after the move")
	request := endpoint.Next()
	for request["x-amz-sns-message-type"] != "Notification" { // The old owner may not have stored its last ack.
		request = endpoint.Next()
	}
	s.Equal("the new owner's certificate", s.Visit(s.Envelope(request, "after the move").Text("SigningCertURL"), http.StatusOK), certificate)
}
