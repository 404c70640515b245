package userstest

import (
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"waybill/client"
)

func TestTheUsersOfADeletedNamespaceCannotMakeItAgain(t *testing.T) {
	s, ctx := start(t, settingsOf(t.TempDir(), rootSecret)), t.Context()
	shop := client.Namespace{Name: "shop", Quota: client.Quota{Topics: new(int64(1))}}
	must(s.root.PutNamespace(ctx, shop))
	secret, neighbour := s.add("ann", "shop", "admin"), s.add("bob", "lab", "admin")
	must(s.as(secret).PutSubscription(ctx, client.Subscription{Name: "jobs"}))
	must(s.as(secret).PutTopic(ctx, client.Topic{Name: "orders"}))
	must(s.as(secret).Publish(ctx, "orders", client.Event{}))

	s.wantStatus(s.root.DeleteNamespace(ctx, "shop", new(int64(0))), http.StatusConflict)
	must(s.as(secret).Topics(ctx))
	ok(t, s.root.DeleteNamespace(ctx, "shop", nil))

	s.wantStatus(failureOf(s.as(secret).PutTopic(ctx, client.Topic{Name: "orders"})), http.StatusForbidden)
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1}}
	if answer, err := create.RequestWith(ctx, s.kafka(plain.Auth{User: "ann", Pass: secret}.AsMechanism())); err == nil && answer.Topics[0].ErrorCode == 0 {
		t.Error("a topic was made over Kafka")
	}
	s.wantStatus(failureOf(s.root.Namespace(ctx, "shop")), http.StatusNotFound)
	s.wantIn(s.ask("admin", rootSecret, "GET /v1/actions", "", http.StatusOK), `"detail":"roles: none"`)

	must(s.root.PutNamespace(ctx, shop))
	s.wantStatus(failureOf(s.as(secret).Topics(ctx)), http.StatusForbidden)
	must(s.as(neighbour).PutTopic(ctx, client.Topic{Name: "orders"}))
}
