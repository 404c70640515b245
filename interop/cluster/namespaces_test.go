package cluster_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
)

func TestAQuotaMovesWithItsNamespaceAndAnyNodeDeletesIt(t *testing.T) {
	t.Parallel()
	ctx, storeURL := t.Context(), newStoreURL(t)
	nodes := startFleet(t, 2, storeURL, "")
	// The namespace and the log that records its deletion are on different nodes.
	asked := nodes.awaitAgreement(t)["default"]
	owner, operator := nodes.without(asked)[0], clientOf(t, asked, client.Options{})
	_, err := operator.MoveNamespace(ctx, "default", asked.HTTP)
	must(t, err)
	_, err = operator.PutNamespace(ctx, client.Namespace{Name: "shop", Quota: client.Quota{StoredBytes: new(int64(1000))}})
	must(t, err)
	tenant := clientOf(t, asked, client.Options{Namespace: "shop", RetryFor: -1})
	_, err = tenant.PutTopic(ctx, client.Topic{Name: "orders"})
	must(t, err)
	_, err = tenant.Publish(ctx, "orders", client.Event{Body: make([]byte, 1<<20)})
	must(t, err)
	for _, node := range []string{asked.HTTP, owner.HTTP} {
		_, err = operator.MoveNamespace(ctx, "shop", node)
		must(t, err)
		eventually(t, "the new owner refuses", func() bool {
			_, err := tenant.Publish(ctx, "orders", client.Event{Body: []byte("more")})
			if err == nil {
				t.Fatal("a publish got past the quota")
			}
			return client.StatusOf(err) == http.StatusTooManyRequests
		})
	}
	listed, err := operator.Namespaces(ctx)
	must(t, err)
	if shop := listed[len(listed)-1]; shop.Name != "shop" || shop.Usage == nil || shop.Usage.Events != 1 {
		t.Fatalf("listed %+v", listed)
	}

	rabbit, err := amqp.Dial("amqp://admin:" + url.PathEscape(adminSecret) + "@" + asked.AMQP + "/shop")
	must(t, err)
	defer rabbit.Close()
	closed := rabbit.NotifyClose(make(chan *amqp.Error, 1))
	if err := operator.DeleteNamespace(ctx, "shop", new(int64(0))); client.StatusOf(err) != http.StatusConflict {
		t.Fatalf("with too low a count: %v", err)
	}
	must(t, operator.Do(ctx, http.MethodDelete, "/api/vhosts/shop", nil, nil))
	<-closed
	if actions := mustRun(t, owner, "actions"); !strings.Contains(actions, "namespace shop") || strings.Contains(actions, "begun") {
		t.Error(actions)
	}
	database := connect(t, storeURL)
	eventually(t, "its rows are removed", func() bool {
		return queryNumber(t, database, `
			SELECT (SELECT count(*) FROM waybill_namespaces WHERE name = 'shop' OR name LIKE '%dropped%')
			     + (SELECT count(*) FROM waybill_rows WHERE namespace NOT IN (SELECT id FROM waybill_namespaces))`) == 0
	})
	for _, node := range nodes {
		eventually(t, "every node has forgotten it", func() bool {
			_, err := clientOf(t, node, client.Options{}).Namespace(ctx, "shop")
			return client.IsNotFound(err)
		})
	}
	again, err := operator.PutNamespace(ctx, client.Namespace{Name: "shop"})
	must(t, err)
	if *again.Usage != (client.Usage{}) || again.Quota != (client.Quota{}) {
		t.Errorf("made again, it has %+v and %+v", again.Usage, again.Quota)
	}
}
