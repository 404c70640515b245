package management_test

import (
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// wholeServer are the scenarios that need the brokers to themselves. Each leaves no queue behind.
var wholeServer = map[string]func(s scene){
	"overview": func(s scene) {
		s.do("PUT queues/%2F/counted", `{}`, 201)
		s.publish("amq.default", "counted", "one")
		s.get("overview", `{"object_totals": {"queues": 1, "connections": 0}, "queue_totals": {"messages": 1}, "message_stats": {"publish": 1}}`)
		s.get("overview?columns=object_totals,queue_totals", `{"object_totals": {"queues": 1}}`)
		s.get("vhosts", `[{"name": "/", "messages": 1}]`)
		s.get("queues?columns=name,vhost,messages", `[{"name": "counted", "vhost": "/", "messages": 1}]`)
		s.get("queues/detailed?columns=name", `[{"name": "counted"}]`)
		s.get("exchanges?columns=name,type,internal")
		s.get("bindings/", `[{"source": "", "destination": "counted"}]`)
		s.get("definitions", `{"queues": [{"name": "counted", "vhost": "/"}]}`)
		s.do("DELETE queues/%2f/counted", "", 204)
	},
	"nodes": func(s scene) {
		for _, on := range s.sides {
			on.names["{node}"] = s.ask(on, "GET overview", "").decoded().(map[string]any)["node"].(string)
		}
		const read = "?columns=name,type,running,being_drained,uptime,mem_used,mem_limit,mem_alarm,disk_free,disk_free_limit,disk_free_alarm,partitions,processors"
		s.get("nodes"+read, `[{"running": true}]`)
		s.get("nodes/{node}"+read, `{"name": "{node}"}`)
		s.do("GET nodes/nobody@nowhere", "", 404)
	},
	"health": func(s scene) {
		for _, check := range []string{
			"alarms", "local-alarms", "virtual-hosts", "is-in-service", "ready-to-serve-clients", "below-node-connection-limit",
			"metadata-store/initialized", "protocol-listener/amqp", "protocol-listener/amqp091,http", "certificate-expiration/2/weeks",
		} {
			s.get("health/checks/"+check, `{"status": "ok"}`)
		}
		s.inOwnWords().get("health/checks/node-is-quorum-critical?columns=status", `{"status": "ok"}`)
		for _, on := range s.sides {
			_, port, _ := strings.Cut(on.amqp, ":")
			if a := s.ask(on, "GET health/checks/port-listener/"+port, ""); a.text != `{"port":`+port+`,"status":"ok"}` {
				s.Errorf("%s: %d %s", on.name, a.status, a.text)
			}
		}
		s.do("GET health/checks/port-listener/1", "", 503, `{"status": "failed", "missing": 1}`)
		s.get("aliveness-test/%2F", `{"status": "ok"}`)
		s.do("GET aliveness-test/missing", "", 404)
	},
	"users": func(s scene) {
		s.get("whoami", `{"name": "guest", "tags": ["administrator"]}`)
		s.as("watcher:watcher").get("whoami", `{"tags": ["monitoring"]}`)
		s.get("users", `[{"name": "app"}, {"name": "guest"}, {"name": "watcher"}]`)
		s.get("users/app", `{"tags": ["management"]}`)
		s.do("GET users/nobody", "", 404)
		s.get("permissions", `[{"user": "app"}, {"user": "guest"}, {"user": "watcher"}]`)
		s.get("users/app/permissions", `[{"vhost": "/", "configure": "^$", "write": ".*"}]`)
		s.get("vhosts/%2F/permissions")
		s.get("permissions/%2F/watcher", `{"read": "^$"}`)
		s.do("GET permissions/%2F/nobody", "", 404)
		for _, empty := range []string{"topic-permissions", "operator-policies", "parameters", "vhost-limits", "user-limits", "users/without-permissions"} {
			s.get(empty, `[]`)
		}
	},
	"refusals": func(s scene) {
		s.as("guest:wrong").do("GET overview", "", 401)
		s.do("GET no-such-route", "", 404)
		s.do("GET queues/missing", "", 404)
		s.do("PUT queues/missing/q", `{}`, 404)
		s.do("PUT queues/%2F/guarded", `{}`, 201)
		watcher := s.as("watcher:watcher").inOwnWords()
		watcher.get("queues/%2F/guarded?columns=name", `{"name": "guarded"}`)
		watcher.do("GET users", "", 401)
		watcher.do("GET definitions", "", 401)
		watcher.do("PUT vhosts/mine", `{}`, 401)
		watcher.do("PUT queues/%2F/other", `{}`, 401)
		watcher.do("DELETE queues/%2F/guarded", "", 401)
		watcher.do("DELETE queues/%2F/guarded/contents", "", 401)
		watcher.do("PUT policies/%2F/p", `{"pattern": "", "definition": {"max-length": 1}}`, 401)
		s.do("DELETE queues/%2F/guarded", "", 204)
	},
}

func (s scene) publish(exchange, key, payload string) {
	s.Helper()
	body := fmt.Sprintf(`{"routing_key": %q, "payload": %q, "payload_encoding": "string", "properties": {}}`, key, payload)
	s.do("POST exchanges/{v}/"+exchange+"/publish", body, 200, `{"routed": true}`)
}

func (s scene) take(queue, ackMode string, count int, want string) {
	s.Helper()
	s.do("POST queues/{v}/"+queue+"/get", fmt.Sprintf(`{"count": %d, "ackmode": %q, "encoding": "auto"}`, count, ackMode), 200, want)
}

// bind makes a binding, and names its key {key}, as it is in the Location header.
func (s scene) bind(between, body string) {
	s.Helper()
	for i, a := range s.do("POST bindings/{v}/"+between, body, 201) {
		key, err := url.PathUnescape(path.Base(a.header.Get("Location")))
		must(s.T, err)
		s.sides[i].names["{key}"] = key
	}
}

// inOneVhost are the scenarios that run side by side, each in a virtual host of its name.
var inOneVhost = map[string]func(s scene){
	"vhosts": func(s scene) {
		s.get("vhosts/{v}", `{"name": "vhosts", "default_queue_type": "classic"}`)
		s.do("PUT vhosts/{v}", `{"description": "Shop", "tags": "eu,live", "default_queue_type": "quorum"}`, 204)
		s.get("vhosts/{v}", `{"description": "Shop", "tags": ["eu", "live"], "metadata": {"default_queue_type": "quorum"}}`)
		s.do("PUT queues/{v}/orders", `{"durable": true}`, 201)
		s.get("queues/{v}/orders?columns=type,arguments", `{"type": "quorum"}`)
		s.do("PUT vhosts/{v}", `{"description": "Store"}`, 204)
		s.get("vhosts/{v}?columns=description,tags,default_queue_type", `{"description": "Store", "default_queue_type": "classic"}`)
		s.do("PUT vhosts/with%20no%2Fbody", "", 201)
		s.get("vhosts/with%20no%2Fbody?columns=name", `{"name": "with no/body"}`)
		s.do("GET vhosts/missing", "", 404)
	},
	"exchanges": func(s scene) {
		s.do("PUT exchanges/{v}/a%2Fb", `{"type": "topic", "auto_delete": "false", "arguments": {"alternate-exchange": "rest", "colour": 7}}`, 201)
		s.do("PUT exchanges/{v}/a%2Fb", `{"type": "topic", "arguments": {"alternate-exchange": "rest"}}`, 204)
		s.do("PUT exchanges/{v}/a%2Fb", `{"type": "fanout"}`, 400)
		s.get("exchanges/{v}/a%2Fb", `{"name": "a/b", "durable": false, "arguments": {"colour": 7}}`)
		s.do("PUT exchanges/{v}/inner", `{"type": "headers", "durable": false, "internal": true, "arguments": []}`, 201)
		s.do("PUT exchanges/{v}/untyped", `{}`, 201)
		s.get("exchanges/{v}")
		s.get("exchanges/{v}/amq.default", `{"name": "", "type": "direct"}`)
		s.do("PUT exchanges/{v}/odd", `{"type": "spiral"}`, 400)
		s.inOwnWords().do("PUT exchanges/{v}/amq.mine", `{"type": "direct"}`, 401)
		s.inOwnWords().do("PUT exchanges/{v}/odd", `{"type":`, 400)
		s.inOwnWords().do("DELETE exchanges/{v}/amq.topic", "", 401)
		s.do("POST bindings/{v}/e/a%2Fb/e/inner", `{}`, 201)
		s.do("DELETE exchanges/{v}/a%2Fb?if-unused=true", "", 400)
		s.do("DELETE exchanges/{v}/a%2Fb", "", 204)
		s.do("DELETE exchanges/{v}/a%2Fb", "", 404)
		s.do("GET exchanges/{v}/a%2Fb", "", 404)
	},
	"queues": func(s scene) {
		s.do("PUT queues/{v}/jobs", `{"durable": "true", "arguments": {"x-message-ttl": 600000, "owner": "billing"}}`, 201)
		s.do("PUT queues/{v}/jobs", `{"durable": true, "arguments": {"x-message-ttl": 600000}}`, 204)
		s.do("PUT queues/{v}/jobs", `{"durable": false, "arguments": {"x-message-ttl": 600000}}`, 400)
		s.do("PUT queues/{v}/safe", `{"arguments": {"x-queue-type": "quorum"}}`, 400)
		s.do("PUT queues/{v}/safe", `{"durable": true, "arguments": {"x-queue-type": "quorum"}}`, 201)
		s.do("PUT queues/{v}/log", `{"durable": true, "arguments": {"x-queue-type": "stream"}}`, 201)
		s.inOwnWords().do("PUT queues/{v}/odd", `{"arguments": {"x-max-length": "many"}}`, 400)
		s.inOwnWords().do("PUT queues/{v}/odd", `{"durable": "perhaps"}`, 400)
		s.publish("amq.default", "jobs", "one")
		s.publish("amq.default", "jobs", "two")
		s.get("queues/{v}/jobs", `{"messages": 2, "messages_ready": 2, "consumers": 0, "message_stats": {"publish": 2}, "arguments": {"owner": "billing"}}`)
		s.get("queues/{v}/safe", `{"type": "quorum", "messages": 0}`)
		s.get("queues/{v}", `[{"name": "jobs"}, {"name": "log", "type": "stream"}, {"name": "safe"}]`)
		s.do("DELETE queues/{v}/jobs?if-empty=true", "", 400)
		s.do("DELETE queues/{v}/jobs/contents", "", 204)
		s.get("queues/{v}/jobs?columns=messages", `{"messages": 0}`)
		s.do("DELETE queues/{v}/jobs?if-empty=true&if-unused=true", "", 204)
		s.do("DELETE queues/{v}/jobs", "", 404)
		s.do("DELETE queues/{v}/jobs/contents", "", 404)
		s.do("GET queues/{v}/jobs", "", 404)
	},
	"exclusive": func(s scene) {
		for _, on := range s.sides {
			_, channel := on.dial(s.T, on.vhost)
			_, err := channel.QueueDeclare("mine", false, true, true, false, nil)
			must(s.T, err)
		}
		s.get("queues/{v}/mine", `{"exclusive": true, "durable": false, "auto_delete": true}`)
		s.inOwnWords().do("POST queues/{v}/mine/get", `{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}`, 400)
		s.inOwnWords().do("DELETE queues/{v}/mine/contents", "", 400)
		s.get("definitions/{v}", `{"queues": []}`)
		s.inOwnWords().do("DELETE queues/{v}/mine", "", 400)
	},
	"bindings": func(s scene) {
		s.do("PUT exchanges/{v}/events", `{"type": "topic"}`, 201)
		s.do("PUT exchanges/{v}/sorted", `{"type": "headers"}`, 201)
		s.do("PUT queues/{v}/audit", `{}`, 201)
		s.do("POST bindings/{v}/e/events/q/audit", `{"routing_key": "a b/c~d.#"}`, 201)
		s.do("POST bindings/{v}/e/events/e/sorted", `{"arguments": {}}`, 201)
		s.get("bindings/{v}", `[{"source": "", "properties_key": "audit"}, {"properties_key": "a+b%2Fc%7Ed.%23"}, {"properties_key": "~"}]`)
		s.get("queues/{v}/audit/bindings", `[{"source": ""}, {"source": "events"}]`)
		s.get("exchanges/{v}/events/bindings/source?sort=destination", `[{"destination": "audit"}, {"destination": "sorted"}]`)
		s.get("exchanges/{v}/sorted/bindings/destination", `[{"source": "events"}]`)
		s.get("exchanges/{v}/amq.default/bindings/source", `[{"routing_key": "audit"}]`)
		s.get("bindings/{v}/e/events/q/audit/a%2Bb%252Fc%257Ed.%2523", `{"routing_key": "a b/c~d.#"}`)
		s.do("DELETE bindings/{v}/e/events/e/sorted/~", "", 204)
		s.do("DELETE bindings/{v}/e/events/e/sorted/~", "", 404)
		s.get("bindings/{v}/e/events/e/sorted", `[]`)
		s.do("POST bindings/{v}/e/events/q/missing", `{}`, 404)
		s.do("POST bindings/{v}/e/missing/q/audit", `{}`, 404)
		s.bind("e/sorted/q/audit", `{"routing_key": "k", "arguments": {"x-match": "any", "size": 3}}`)
		s.get("bindings/{v}/e/sorted/q/audit", `[{"properties_key": "{key}", "arguments": {"size": 3}}]`)
		s.do("DELETE bindings/{v}/e/sorted/q/audit/{key}", "", 204)
		s.get("bindings/{v}/e/sorted/q/audit", `[]`)
	},
	"messages": func(s scene) {
		s.do("PUT queues/{v}/dead", `{}`, 201)
		s.do("PUT queues/{v}/in", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}}`, 201)
		s.do("POST bindings/{v}/e/amq.topic/q/in", `{"routing_key": "order.*"}`, 201)
		s.do("POST exchanges/{v}/amq.topic/publish", `{"routing_key": "order.new", "payload": "/wAB", "payload_encoding": "base64", "properties": {
			"content_type": "a/b", "delivery_mode": 2, "priority": 3, "timestamp": 1700000000, "message_id": "m", "user_id": "guest", "unknown": 1,
			"headers": {"n": 9007199254740993, "list": [1.5, "x", true], "nested": {"a": "b"}}}}`, 200, `{"routed": true}`)
		s.publish("amq.topic", "order.paid", "grüß dich")
		s.do("POST exchanges/{v}/amq.topic/publish", `{"routing_key": "nobody", "payload": "", "payload_encoding": "string", "properties": {}}`, 200, `{"routed": false}`)
		s.do("POST exchanges/{v}/amq.default/publish", `{"routing_key": "nobody", "payload": "", "payload_encoding": "string", "properties": {}}`, 200, `{"routed": false}`)
		s.get("exchanges/{v}/amq.topic?columns=message_stats.publish_in", `{"message_stats": {"publish_in": 3}}`)
		s.take("in", "ack_requeue_true", 5, `[{"payload": "/wAB", "redelivered": false, "message_count": 1}, {"payload": "grüß dich"}]`)
		s.do("POST queues/{v}/in/get", `{"count": "1", "ackmode": "ack_requeue_false", "encoding": "base64", "truncate": 2}`, 200, `[{"payload": "/wA=", "payload_bytes": 3}]`)
		s.take("in", "reject_requeue_false", 1, `[{"routing_key": "order.paid", "redelivered": true}]`)
		s.take("in", "ack_requeue_false", 1, `[]`)
		s.get("queues/{v}/dead?columns=messages", `{"messages": 1}`)
		s.do("POST exchanges/{v}/missing/publish", `{"routing_key": "", "payload": "", "payload_encoding": "string", "properties": {}}`, 404)
		s.do("POST queues/{v}/missing/get", `{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}`, 404)
		s.do("POST queues/{v}/in/get", `{"count": 1, "encoding": "auto"}`, 400)
		s.do("POST exchanges/{v}/amq.topic/publish", `{"routing_key": "", "payload_encoding": "string", "properties": {}}`, 400)
		s.inOwnWords().do("POST exchanges/{v}/amq.topic/publish", `{"routing_key": "", "payload": "", "payload_encoding": "string", "properties": {"user_id": "app"}}`, 400)
		s.do("PUT queues/{v}/full", `{"arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}}`, 201)
		s.do("POST exchanges/{v}/amq.default/publish", `{"routing_key": "full", "payload": "", "payload_encoding": "string", "properties": {}}`, 400)
	},
	"paging": func(s scene) {
		for _, name := range []string{"job.b", "job.a", "Job.c", "mail", "jobs"} {
			s.do("PUT queues/{v}/"+name, `{}`, 201)
		}
		s.publish("amq.default", "mail", "one")
		const list = "queues/{v}?columns=name,messages&"
		s.get(list+"page=2&page_size=2", `{"items": [{"name": "job.b"}, {"name": "jobs"}], "page_count": 3, "total_count": 5}`)
		s.get(list+"page=1&name=job.", `{"filtered_count": 3, "page_size": 100}`)
		s.get(list+"page=1&name=none", `{"items": [], "page_count": 0}`)
		s.get(list+"page=1&name=&use_regex=false", `{"item_count": 5}`)
		s.get(list+"name=mail", `[{}, {}, {}, {}, {}]`)
		s.get(list+"sort=messages&sort_reverse=true&page=1&page_size=1", `{"items": [{"name": "mail", "messages": 1}]}`)
		s.get(list+"page=2&page_size=5", `{"items": []}`)
		s.do("GET "+list+"page=3&page_size=5", "", 400)
		s.do("GET "+list+"page=0", "", 400)
		s.do("GET "+list+"page=1&page_size=501", "", 400)
		s.do("GET "+list+"page=first", "", 400)
		s.get("exchanges/{v}?page=1&page_size=2&name=amq.h&columns=name", `{"items": [{"name": "amq.headers"}]}`)
	},
	// These are the two requests of KEDA's scaler, and the fields that it reads.
	"keda": func(s scene) {
		for _, name := range []string{"work-1", "work-2", "idle"} {
			s.do("PUT queues/{v}/"+name, `{}`, 201)
			s.publish("amq.default", name, "one")
		}
		s.publish("amq.default", "work-1", "two")
		for _, on := range s.sides {
			_, channel := on.dial(s.T, on.vhost)
			_, _, err := channel.Get("work-1", false)
			must(s.T, err)
		}
		const counts = `{"name": "work-1", "messages": 2, "messages_ready": 1, "messages_unacknowledged": 1, "message_stats": {"publish_details": {}, "deliver_get_details": {}}}`
		s.get("queues/{v}/work-1", counts)
		s.get("queues/{v}?page=1&use_regex=true&pagination=false&name="+url.QueryEscape(`^work-\d+$`)+"&page_size=100",
			`{"page_count": 1, "items": [`+counts+`, {"messages": 1}]}`)
	},
	"policies": func(s scene) {
		s.do("PUT queues/{v}/before", `{}`, 201)
		s.do("PUT exchanges/{v}/beside", `{"type": "direct"}`, 201)
		s.do("PUT policies/{v}/short", `{"pattern": "^b", "definition": {"max-length": 1}, "apply-to": "queues", "priority": 5}`, 201)
		s.do("PUT policies/{v}/all", `{"pattern": ".*", "definition": {"alternate-exchange": "rest"}}`, 201)
		s.do("PUT policies/{v}/short", `{"pattern": "^b", "definition": {"max-length": 2}, "apply-to": "queues", "priority": 5}`, 204)
		s.get("policies/{v}", `[{"name": "all", "apply-to": "all", "priority": 0}, {"name": "short"}]`)
		s.get("policies/{v}/short", `{"definition": {"max-length": 2}}`)
		s.do("PUT queues/{v}/behind", `{}`, 201)
		for _, payload := range []string{"1", "2", "3"} {
			s.publish("amq.default", "behind", payload)
		}
		const applied = `{"policy": "short", "effective_policy_definition": {"max-length": 2}}`
		s.get("queues/{v}?columns=name,policy,effective_policy_definition", "["+applied+","+applied+"]")
		s.get("exchanges/{v}/beside", `{"policy": "all"}`)
		s.take("behind", "ack_requeue_false", 3, `[{"payload": "2"}, {"payload": "3"}]`)
		s.do("DELETE policies/{v}/all", "", 204)
		s.do("DELETE policies/{v}/short", "", 204)
		s.get("queues/{v}/before", `{"policy": null}`)
		s.do("DELETE policies/{v}/short", "", 404)
		s.do("GET policies/{v}/short", "", 404)
		s.do("PUT policies/{v}/odd", `{"definition": {"max-length": 1}}`, 400)
		s.inOwnWords().do("PUT policies/{v}/odd", `{"pattern": "(", "definition": {"max-length": 1}}`, 400)
		s.inOwnWords().do("PUT policies/{v}/odd", `{"pattern": "", "definition": {"max-length": "few"}}`, 400)
	},
	"definitions": func(s scene) {
		s.do("POST definitions", `{
			"vhosts": [{"name": "imported", "metadata": {"description": "New", "tags": ["a"], "default_queue_type": "quorum"}}],
			"exchanges": [{"vhost": "imported", "name": "orders", "type": "topic", "durable": true, "auto_delete": false, "internal": false, "arguments": {}}],
			"queues": [{"vhost": "imported", "name": "billing", "durable": true, "auto_delete": false, "arguments": {"x-queue-type": "classic", "x-max-length": 9}}],
			"bindings": [{"vhost": "imported", "source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "#", "arguments": {}}],
			"policies": [{"vhost": "imported", "name": "ttl", "pattern": "^b", "apply-to": "queues", "priority": 1, "definition": {"message-ttl": 60000}}]}`, 204)
		s.get("vhosts/imported?columns=description,default_queue_type", `{"description": "New", "default_queue_type": "quorum"}`)
		exported := s.do("GET definitions/imported", "", 200, `{"queues": [{"name": "billing", "vhost": null}], "policies": [{"name": "ttl"}], "bindings": [{}]}`)
		// Each takes the other's export.
		for i, on := range s.sides {
			if a := s.ask(on, "POST definitions/{v}", exported[1-i].text); a.status != 204 {
				s.Errorf("%s: %d %s", on.name, a.status, a.text)
			}
		}
		s.get("queues/{v}/billing?columns=policy,arguments", `{"policy": "ttl", "arguments": {"x-max-length": 9}}`)
		s.publish("orders", "any", "one")
		s.inOwnWords().do("POST definitions/{v}", `{"queues": [`, 400)
		s.inOwnWords().do("POST definitions/{v}", `{"exchanges": [{"name": "odd", "type": "spiral", "durable": true, "auto_delete": false, "arguments": {}}]}`, 400)
	},
	"connections": func(s scene) {
		s.do("PUT queues/{v}/work", `{"arguments": {"x-single-active-consumer": true, "x-consumer-timeout": 600000}}`, 201)
		s.publish("amq.default", "work", "one")
		var closed []chan *amqp.Error
		for _, on := range s.sides {
			conn, channel := on.dial(s.T, on.vhost)
			on.names["{conn}"] = conn.LocalAddr().String() + " -> " + on.amqp
			closed = append(closed, conn.NotifyClose(make(chan *amqp.Error, 1)))
			must(s.T, channel.Qos(7, 0, false))
			must(s.T, channel.Confirm(false))
			for _, tag := range []string{"first", "second"} {
				_, err := channel.Consume("work", tag, false, false, false, false, amqp.Table{"x-priority": int32(1)})
				must(s.T, err)
			}
			other, err := conn.Channel()
			must(s.T, err)
			must(s.T, other.Tx())
		}
		s.get("vhosts/{v}/connections", `[{"name": "{conn}", "user": "guest", "user_provided_name": "till 4"}]`)
		s.get("connections/{conn}", `{"channels": 2, "timeout": 60, "client_properties": {"product": "shop"}}`)
		s.get("connections/{conn}/channels", `[{"prefetch_count": 7, "confirm": true, "consumer_count": 2, "messages_unacknowledged": 1}, {"transactional": true}]`)
		s.get("vhosts/{v}/channels?columns=name", `[{"name": "{conn} (1)"}, {"name": "{conn} (2)"}]`)
		s.get("consumers/{v}?sort=consumer_tag", `[{"activity_status": "single_active", "prefetch_count": 7}, {"active": false, "activity_status": "waiting"}]`)
		s.get("channels/{conn}%20(1)", `{"consumer_details": [{}, {}]}`)
		s.get("queues/{v}/work", `{"consumers": 2, "single_active_consumer_tag": "first", "consumer_details": [{}, {}]}`)
		s.do("DELETE queues/{v}/work?if-unused=true", "", 400)
		s.with("X-Reason", "making room").do("DELETE connections/{conn}", "", 204)
		for i := range closed {
			select {
			case err := <-closed[i]:
				if err == nil || err.Code != amqp.ConnectionForced || err.Reason != "CONNECTION_FORCED - making room" {
					s.Errorf("%s closed with %v", s.sides[i].name, err)
				}
			case <-time.After(patience):
				s.Errorf("%s did not close the connection", s.sides[i].name)
			}
		}
		s.do("GET connections/{conn}", "", 404)
		s.do("DELETE connections/{conn}", "", 404)
		s.get("queues/{v}/work?columns=consumers,messages_ready", `{"consumers": 0, "messages_ready": 1}`)
	},
}
