package cluster_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/harness"
)

func manage(t *testing.T, node *harness.Waybill, request, body string, status int) string {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, node.URL()+"/api/"+path, strings.NewReader(body))
	must(t, err)
	r.SetBasicAuth("admin", adminSecret)
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status {
		t.Fatalf("%s: %d %s", request, response.StatusCode, text)
	}
	return string(text)
}

func TestEveryNodeManagesEveryVhost(t *testing.T) {
	t.Parallel()
	nodes := startFleet(t, 2, newStoreURL(t), "")
	// One name is also a word of the route /api/queues/detailed.
	vhosts := []string{"detailed", "north", "south"}
	for _, vhost := range vhosts[:2] {
		manage(t, nodes[0], "PUT vhosts/"+vhost, `{"description": "ours"}`, 201)
	}
	manage(t, nodes[0], "POST definitions", `{"vhosts": [{"name": "south"}],
		"queues": [{"vhost": "detailed", "name": "q"}, {"vhost": "north", "name": "q"}, {"vhost": "south", "name": "q"}]}`, 204)
	for _, vhost := range vhosts[:2] {
		if got := manage(t, nodes[1], "GET vhosts/"+vhost+"?columns=description", "", 200); got != `{"description":"ours"}` {
			t.Errorf("%s is %s", vhost, got)
		}
		manage(t, nodes[1], "PUT vhosts/"+vhost, `{}`, 204)
	}
	owners := nodes.awaitAgreement(t)
	if owners["detailed"] == owners["north"] && owners["north"] == owners["south"] {
		t.Fatal("one node owns everything, so nothing would be forwarded")
	}
	for _, node := range nodes {
		for _, vhost := range vhosts {
			manage(t, node, "POST exchanges/"+vhost+"/amq.default/publish", `{"routing_key": "q", "payload": "x", "payload_encoding": "string", "properties": {}}`, 200)
		}
	}
	for _, node := range nodes {
		for request, want := range map[string]string{
			"queues?columns=vhost,messages":                               `[{"messages":2,"vhost":"detailed"},{"messages":2,"vhost":"north"},{"messages":2,"vhost":"south"}]`,
			"overview?columns=queue_totals.messages,object_totals.queues": `{"object_totals":{"queues":3},"queue_totals":{"messages":6}}`,
			"vhosts?columns=name":                                         `[{"name":"/"},{"name":"detailed"},{"name":"north"},{"name":"south"}]`,
			"nodes?columns=running":                                       `[{"running":true},{"running":true}]`,
			"queues/north/q?columns=node":                                 `{"node":"` + owners["north"].HTTP + `"}`,
		} {
			if got := manage(t, node, "GET "+request, "", 200); got != want {
				t.Errorf("%s gave %s, want %s", request, got, want)
			}
		}
		if got := manage(t, node, "GET definitions", "", 200); strings.Count(got, `"name":"q"`) != 3 || !strings.Contains(got, `{"vhost":"south","name":"q"`) {
			t.Errorf("the definitions are %s", got)
		}
		manage(t, node, "GET queues/missing", "", 404)
	}

	// The client, and the operator who closes it, both come by the node that is not the owner.
	other := nodes.without(owners["north"])[0]
	conn, err := amqp.Dial("amqp://admin:" + adminSecret + "@" + other.AMQP + "/north")
	must(t, err)
	defer conn.Close()
	var listed []struct{ Name string }
	must(t, json.Unmarshal([]byte(manage(t, other, "GET connections", "", 200)), &listed))
	if len(listed) != 1 || !strings.HasPrefix(listed[0].Name, conn.LocalAddr().String()+" -> ") {
		t.Fatalf("the connections are %v", listed)
	}
	manage(t, other, "DELETE connections/"+url.PathEscape(listed[0].Name), "", 204)
	eventually(t, "the connection has closed", conn.IsClosed)
}
