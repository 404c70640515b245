package outbox

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"waybill/client"
	"waybill/receiver"
)

const pushSecret = "known to the warehouse"

func subscribe(t *testing.T, c *client.Client, name string, push *client.Push) {
	soon := new(client.Duration(10 * time.Millisecond))
	must(c.PutTopic(t.Context(), client.Topic{Name: "shipments"}))
	must(c.PutSubscription(t.Context(), client.Subscription{
		Name: name, Bindings: []client.Binding{{Topic: "shipments"}}, Push: push, Retry: client.Retry{Initial: soon, Max: soon},
	}))
}

func awaitDelivered(t *testing.T, c *client.Client, subscription string, want int64) (stats *client.Stats) {
	t.Helper()
	await(t, fmt.Sprintf("%d deliveries to %s", want, subscription), func() bool {
		stats = must(c.Subscription(t.Context(), subscription)).Stats
		return stats.Delivered >= want
	})
	return stats
}

func TestMiddlewareCommitsOnlyWhatItAnswersWithSuccess(t *testing.T) {
	db, keys := newKeys(t, receiver.Options{})
	_, c := startWaybill(t)
	guarded := keys.Middleware(must(receiver.NewVerifier(pushSecret)), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx := receiver.Tx(r.Context())
		must(tx.Exec("INSERT INTO effects VALUES ($1)", string(must(io.ReadAll(r.Body)))))
		switch receiver.Delivery(r.Context()).Attempt {
		case 1:
			http.Error(w, "out of boxes", http.StatusConflict)
		case 2:
			must(tx.Exec("INSERT INTO effects (once) VALUES (1), (1)"))
			fmt.Fprint(w, "this answer must not leave, since the commit will fail")
			_ = http.NewResponseController(w).Flush()
		}
	}))
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Waybill-Attempt") != "3" {
			guarded.ServeHTTP(w, r)
			return
		}
		guarded.ServeHTTP(httptest.NewRecorder(), r)
		http.Error(w, "a proxy lost the answer", http.StatusBadGateway)
	}))
	defer hook.Close()
	subscribe(t, c, "warehouse", &client.Push{URL: hook.URL, Secret: pushSecret})
	subscribe(t, c, "stranger", &client.Push{URL: hook.URL, Secret: "another secret"})

	id := must(c.Publish(t.Context(), "shipments", client.Event{Body: []byte("packed")})).ID
	equal(t, "duplicates", awaitDelivered(t, c, "warehouse", 1).Duplicates, 1)
	history := ""
	for _, a := range must(c.Records(t.Context(), "warehouse", client.Filter{EventID: id}, "", 0)).Deliveries[0].Attempts {
		history += fmt.Sprintf("%s %d, ", a.Outcome, a.Status)
	}
	equal(t, "attempts", history, "failed 409, failed 503, failed 502, duplicate 204, ")
	await(t, "the stranger to be refused", func() bool {
		return must(c.Subscription(t.Context(), "stranger")).Stats.Failures[client.Auth] > 0
	})
	equal(t, "effects", db.count("effects"), 1)
	equal(t, "effects with the body", db.count("effects WHERE body = 'packed'"), 1)
}

func TestAReplayTakesEffectAgainOnlyIfAskedFor(t *testing.T) {
	_, c := startWaybill(t)
	subscribe(t, c, "pulled", nil)
	db, keys := newKeys(t, receiver.Options{})
	rebuilt, rebuilding := newKeys(t, receiver.Options{HandleReplays: true})
	hook := httptest.NewServer(must(receiver.NewVerifier(pushSecret)).Endpoint(func(ctx context.Context, d *client.Delivery) error {
		handle := rebuilding.Once(takeEffect)
		err := handle(ctx, d)
		equal(t, "a repeat within a generation", handle(ctx, d), client.ErrDuplicate)
		equal(t, "a straggler of the first", handle(ctx, &client.Delivery{IdempotencyKey: d.IdempotencyKey}), client.ErrDuplicate)
		return err
	}))
	defer hook.Close()
	subscribe(t, c, "pushed", &client.Push{URL: hook.URL, Secret: pushSecret})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	must(c.Publish(ctx, "shipments", client.Event{Body: []byte("packed")}))
	check(c.Consume(ctx, "pulled", keys.Once(takeEffect), client.MaxDeliveries(1)))
	awaitDelivered(t, c, "pushed", 1)
	must(c.Replay(ctx, "pulled", client.Earliest, false))
	must(c.Replay(ctx, "pushed", client.Earliest, false))
	check(c.Consume(ctx, "pulled", keys.Once(takeEffect), client.MaxDeliveries(1)))

	equal(t, "duplicates by default", awaitDelivered(t, c, "pulled", 2).Duplicates, 1)
	equal(t, "effects by default", db.count("effects"), 1)
	equal(t, "duplicates with HandleReplays", awaitDelivered(t, c, "pushed", 2).Duplicates, 0)
	equal(t, "effects with HandleReplays", rebuilt.count("effects"), 2)
}
