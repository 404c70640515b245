package cluster_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/client"
)

func TestClientsOfEveryNodeAreListedOnceAndCanBeClosed(t *testing.T) {
	t.Parallel()
	ctx, nodes := t.Context(), startFleet(t, 2, newStoreURL(t), "")
	owner := nodes.awaitAgreement(t)["default"]
	other := nodes.without(owner)[0]
	operator, worker := clientOf(t, other, client.Options{}), clientOf(t, other, client.Options{RetryFor: -1})
	_, err := operator.PutSubscription(ctx, client.Subscription{Name: "jobs"})
	must(t, err)

	rabbit, err := amqp.Dial("amqp://admin:" + url.PathEscape(adminSecret) + "@" + other.AMQP)
	must(t, err)
	defer rabbit.Close()
	closed := rabbit.NotifyClose(make(chan *amqp.Error, 1))
	polled := make(chan error, 1)
	go func() {
		_, err := worker.Receive(ctx, "jobs", client.ReceiveOptions{Wait: client.Duration(time.Minute)})
		polled <- err
	}()

	var listed []client.Connection
	eventually(t, "both clients are listed", func() bool {
		listed, err = operator.Connections(ctx)
		must(t, err)
		listed = slices.DeleteFunc(listed, func(c client.Connection) bool { return c.Door == "http" && len(c.Consumes) == 0 })
		return len(listed) == 2
	})
	for _, c := range listed {
		if c.Node != owner.HTTP || c.User != "admin" || c.Door == "amqp" && c.Address != rabbit.LocalAddr().String() {
			t.Errorf("listed %+v", c)
		}
	}
	const series = `waybill_connections{door="amqp",namespace="default"}`
	if text := scrape(t, clientOf(t, owner, client.Options{})); !strings.Contains(text, series+" 1\n") || strings.Contains(scrape(t, operator), series) {
		t.Errorf("the owner alone must count the client, and it has:\n%s", text)
	}
	if output := mustRun(t, other, "status"); !strings.Contains(output, "Connections, served by node "+owner.HTTP) {
		t.Error(output)
	}

	for _, c := range listed {
		must(t, operator.CloseConnection(ctx, c.ID, "maintenance"))
	}
	if told := fmt.Sprint(<-closed, <-polled); strings.Count(told, "maintenance") != 2 {
		t.Errorf("the clients were told %s", told)
	}
}
