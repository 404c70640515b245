package quotatest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
	"waybill/internal/store/backup"
)

func TestAPutKeepsWhatItOmitsAndOnlyAnAdminOfAllMayMakeIt(t *testing.T) {
	s := start(t, client.Quota{Topics: limit(5)})
	const put = "PUT /v1/namespaces/shop"
	s.call("root", put, `{"quota": {"connections": 7}}`, 200, `"quota":{"connections":7,"topics":5}`)
	s.call("root", put, ``, 200, `"quota":{"connections":7,"topics":5}`)
	s.call("root", put, `{"quota": {"topics": null, "subscriptions": 3}}`, 200, `"quota":{"connections":7,"subscriptions":3}`)
	s.call("root", put, `{"quota": {"topics": -1}}`, 422)
	s.call("root", put, `{"quota": {"queues": 1}}`, 422, "unknown field")
	sure(s.root.PutNamespace(t.Context(), s.shop()))
	s.restart()
	s.call("owner", "GET /v1/namespaces/shop", "", 200, `"quota":{"connections":7,"subscriptions":3}`, `"topics":1,"subscriptions":1`)
	s.call("owner", "GET /v1/actions", "", 200, "no quota on topics, quota subscriptions 3")
	for _, request := range []string{put, "DELETE /v1/namespaces/shop", "GET /v1/namespaces/default", "GET /edit-namespace?name=shop"} {
		s.call("owner", request, "{}", 403)
	}
	s.call("owner", "DELETE /api/vhosts/%2F", "", 401, "admin of all")
	s.call("root", put, `{"quota": null}`, 200, `"quota":{}`)
	s.call("root", "GET /v1/namespaces/typo", "", 404)
	if all, own := sure(s.root.Namespaces(t.Context())), sure(s.owner.Namespaces(t.Context())); len(all) != 2 || len(own) != 1 || own[0].Name != "shop" {
		t.Errorf("root sees %+v, and the owner %+v", all, own)
	}
}

func TestADeletedNamespaceLeavesOnlyItsRecord(t *testing.T) {
	s, ctx := start(t, client.Quota{Topics: limit(5)}), t.Context()
	sure(s.root.PutNamespace(ctx, client.Namespace{Name: "shop2", Quota: client.Quota{Topics: limit(1)}}))
	s.check(s.publish(s.owner, 300<<10))
	closed := sure(s.dialAMQP("owner")).NotifyClose(make(chan *amqp.Error, 1))

	// Its own connection is one of the namespace's.
	inside := sure(client.New(s.URL(), client.Options{Secret: secretOf("root"), Namespace: "shop"}))
	defer inside.Close()
	sure(inside.Topics(ctx))
	s.wantStatus(inside.DeleteNamespace(ctx, "shop", limit(1)), http.StatusConflict, "the count is now 2")
	s.wantStatus(inside.DeleteNamespace(ctx, "default", nil), http.StatusConflict, "cannot be deleted")
	s.check(inside.DeleteNamespace(ctx, "shop", limit(2)))
	if reason := receive(s, closed); !strings.Contains(reason.Reason, "was deleted") {
		t.Errorf("the client was told %v", reason)
	}
	s.wantStatus(inside.DeleteNamespace(ctx, "shop", nil), http.StatusNotFound, "not found")

	s.restart()
	if stored := fmt.Sprint(sure(s.Directory.(backup.Source).Database().Namespaces())); !strings.HasSuffix(stored, "default shop2]") {
		t.Errorf("the store has %s", stored)
	}
	s.call("root", "GET /v1/actions", "", 200, `"user":"root"`, `"subject":"namespace shop"`, `"detail":"topics 1, events 1, subscriptions 1,`, `"count":2`)
	sure(s.owner.PutTopic(ctx, client.Topic{Name: "orders"}))
	if n := s.shop(); *n.Usage != (client.Usage{Topics: 1}) || n.Quota.Topics == nil || *n.Quota.Topics != 5 {
		t.Errorf("made again by a user of the settings, it has %+v and %+v", n.Usage, n.Quota)
	}
}

func TestADeletedNamespacesQuotaBindsItsUsersAndNotAnOperator(t *testing.T) {
	s, ctx := start(t, client.Quota{Topics: limit(1)}), t.Context()
	s.check(s.root.DeleteNamespace(ctx, "shop", nil))
	sure(s.owner.PutTopic(ctx, client.Topic{Name: "orders"}))
	if _, err := s.owner.PutTopic(ctx, client.Topic{Name: "more"}); err == nil || !strings.Contains(err.Error(), "topics is 1") {
		t.Errorf("a topic past the quota got %v", err)
	}

	s.check(s.root.DeleteNamespace(ctx, "shop", nil))
	s.setQuota(client.Quota{})
	s.restart()
	if n := s.shop(); n.Quota != (client.Quota{}) {
		t.Errorf("made again by an operator, it has %+v", n.Quota)
	}
}

func TestTheDashboardMakesLimitsAndDeletesANamespace(t *testing.T) {
	s := start(t, client.Quota{StoredBytes: limit(1<<20 + 1)})
	s.call("root", "GET /edit-namespace", "", 200, "New namespace")
	s.call("root", "GET /edit-namespace?name=shop", "", 200, `value="1048577"`)
	s.call("root", "POST /edit-namespace", "new=yes&name=shop", 409, "exists already")
	s.call("root", "POST /edit-namespace", "new=yes&name=lab&topics=many", 422, "whole number", `value="many"`)
	s.call("root", "POST /edit-namespace", "new=yes&name=lab&topics=4&stored_bytes=2GiB", 303)
	s.call("root", "GET /namespaces", "", 200, "0 of 4", "0B of 2GiB", "delete-namespace?name=lab")
	s.call("owner", "GET /namespaces", "", 200, "of 1MiB")
	s.check(s.publish(s.owner, 1))
	s.call("root", "GET /delete-namespace?name=shop", "", 200, "1 topic with 1 event")
	s.call("root", "POST /delete-namespace", "name=shop&count=0", 409, "holds more now")
	s.call("root", "POST /ns/shop/delete-namespace", "name=shop&count=2", 303)
	s.call("root", "GET /v1/namespaces/shop", "", 404)
}
