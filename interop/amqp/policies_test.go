package amqp_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type object = map[string]any

// manage calls the management API.
func (s *session) manage(verb, path string, body object) {
	s.t.Helper()
	encoded, err := json.Marshal(body)
	s.must(err)
	request, err := http.NewRequestWithContext(s.t.Context(), verb, "http://"+managementAddr(s.broker)+"/api/"+path, bytes.NewReader(encoded))
	s.must(err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	answer, err := http.DefaultClient.Do(request)
	s.must(err)
	defer answer.Body.Close()
	if reason, _ := io.ReadAll(answer.Body); answer.StatusCode >= 300 {
		s.must(fmt.Errorf("%s %s: %s %s", verb, path, answer.Status, reason))
	}
}

// policy sets one whose pattern follows the scenario's prefix.
func (s *session) policy(short, pattern, applyTo string, priority int, definition object) {
	s.t.Helper()
	s.manage(http.MethodPut, "policies/%2F/"+s.name(short), object{
		"pattern": "^" + regexp.QuoteMeta(s.prefix) + pattern, "apply-to": applyTo, "priority": priority, "definition": definition,
	})
}

func (s *session) deletePolicy(short string) {
	s.manage(http.MethodDelete, "policies/%2F/"+s.name(short), nil)
}

// kept gives what a queue keeps of five messages of one byte.
func (s *session) kept(queue string) []string {
	for _, body := range numbers(5) {
		s.publish("", queue, text(body))
	}
	return s.takeAll(queue)
}

func (s *session) keeps(queues ...string) {
	for _, q := range queues {
		s.see(q, s.kept(q))
	}
}

// comesToKeep is for after a change of policy, which reaches RabbitMQ's queues a moment after its answer.
func (s *session) comesToKeep(queue string, count int) {
	if s.broker == "rabbitmq" {
		s.eventually("the new limit of "+queue, func() bool { return len(s.kept(queue)) == count })
	}
	s.keeps(queue)
}

var policies = map[string]scenario{
	"a policy comes changes and goes": func(s *session) {
		old := s.queue("old", nil)
		s.send(old, numbers(5)...)
		s.policy("low", "", "queues", 1, object{"max-length": 3})
		s.settlesAt(old, 3)
		s.drain(old)
		later := s.queue("later", nil)
		s.keeps(later)
		s.try("declared again", declareDurable(later, nil))
		s.try("declared with the policy's value", declareDurable(later, maxLength(3)))
		s.policy("high", "old", "all", 2, object{"message-ttl": 600_000})
		s.comesToKeep(old, 5)
		s.keeps(later)
		s.policy("high", "later", "classic_queues", 2, object{"max-length": 1})
		s.comesToKeep(old, 3)
		s.comesToKeep(later, 1)
		s.deletePolicy("high")
		s.comesToKeep(later, 3)
		s.deletePolicy("low")
		s.comesToKeep(old, 5)
		s.comesToKeep(later, 5)
	},
	"what a policy applies to": func(s *session) {
		s.policy("exchanges", "", "exchanges", 5, object{"max-length": 1})
		s.policy("streams", "", "streams", 4, object{"max-length-bytes": 1})
		s.policy("quorum", "", "quorum_queues", 3, object{"max-length": 1})
		s.policy("with-a-quorum-key", "", "queues", 2, object{"max-length": 2, "delivery-limit": 5})
		s.policy("classic", "", "queues", 1, object{"max-length": 3, "queue-mode": "lazy"})
		s.keeps(s.queue("classic", nil), s.queue("quorum", quorum))
	},
	"limits in a policy and in arguments": func(s *session) {
		s.policy("count", "count", "queues", 0, object{"max-length": 2})
		s.policy("bytes", "bytes", "queues", 0, object{"max-length-bytes": 2})
		for _, kind := range []string{"classic", "quorum"} {
			for _, own := range []int{1, 3} {
				s.keeps(s.queue(fmt.Sprint("count", kind, own), amqp.Table{"x-queue-type": kind, "x-max-length": own}),
					s.queue(fmt.Sprint("bytes", kind, own), amqp.Table{"x-queue-type": kind, "x-max-length-bytes": own}))
			}
		}
	},
	"overflow in a policy and in arguments": func(s *session) {
		s.policy("p", "", "queues", 0, object{"max-length": 2, "overflow": "drop-head"})
		for _, kind := range []string{"classic", "quorum"} {
			q := s.queue(kind, amqp.Table{"x-queue-type": kind, "x-overflow": "reject-publish"})
			s.keeps(q)
		}
	},
	"times in a policy and in arguments": func(s *session) {
		const brief, long = 300, 600_000
		dead := s.queue("dead", nil)
		for i, times := range [][2]int{{brief, long}, {long, brief}} {
			s.policy(fmt.Sprint("ttl", i), fmt.Sprint("ttl", i), "queues", 0, object{"message-ttl": times[0]})
			s.send(s.queue(fmt.Sprint("ttl", i), deadLettersTo(dead, amqp.Table{"x-message-ttl": times[1]})), "m")
			s.see(s.get(s.ch, dead).Headers["x-first-death-reason"])

			s.policy(fmt.Sprint("expires", i), fmt.Sprint("expires", i), "queues", 0, object{"expires": times[0]})
			q := s.queue(fmt.Sprint("expires", i), amqp.Table{"x-expires": times[1]})
			// Each look counts as use.
			s.eventually(q+" expire", func() bool { time.Sleep(2 * brief * time.Millisecond); return !s.exists(q) })

			s.policy(fmt.Sprint("timeout", i), fmt.Sprint("timeout", i), "queues", 0, object{"consumer-timeout": times[0]})
			q = s.queue(fmt.Sprint("timeout", i), timeoutOf(times[1]))
			s.send(q, "m")
			s.hang(q, brief*time.Millisecond, func(ch *amqp.Channel) { await(s, s.consume(ch, q, "c", nil)) })
		}
	},
	"a TTL in a policy spares what is waiting": func(s *session) {
		q := s.queue("q", nil)
		s.send(q, "pushed out", "before")
		s.policy("p", "", "queues", 0, object{"message-ttl": 0, "max-length": 1})
		s.settlesAt(q, 1)
		s.send(q, "after")
		s.drain(q)
	},
	"dead letters by policy": func(s *session) {
		byPolicy, byArgument := s.exchange("policy", "fanout", nil), s.exchange("argument", "fanout", nil)
		dead := s.queue("dead", nil, byPolicy, "", byArgument, "")
		s.policy("p", "q", "queues", 0, object{"dead-letter-exchange": byPolicy, "dead-letter-routing-key": "the policy's"})
		for _, kind := range []string{"classic", "quorum"} {
			for i, args := range []amqp.Table{{}, {"x-dead-letter-exchange": byArgument}, {"x-dead-letter-exchange": byArgument, "x-dead-letter-routing-key": "own"}} {
				args["x-queue-type"] = kind
				q := s.queue(fmt.Sprint("q", kind, i), args)
				s.send(q, "m")
				s.must(s.get(s.ch, q).Reject(false))
				d := s.get(s.ch, dead)
				s.see(q, d.Exchange, d.RoutingKey)
			}
		}
	},
	"delivery limits in a policy and in arguments": func(s *session) {
		dead := s.queue("dead", nil)
		for i, limits := range [][2]int{{1, 3}, {3, 1}, {-1, 2}, {2, -1}} {
			s.policy(fmt.Sprint(i), fmt.Sprint(i), "queues", 0, object{"delivery-limit": limits[0]})
			q := s.queue(fmt.Sprint(i), deadLettersTo(dead, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": limits[1]}))
			s.send(q, "m")
			deliveries := 0
			s.eventually("a dead letter", func() bool {
				d, got, err := s.ch.Get(q, false)
				if s.must(err); got {
					deliveries++
					s.must(d.Reject(true))
				}
				return len(s.takeAll(dead)) > 0
			})
			s.see(limits, deliveries)
		}
	},
	"an alternate exchange by policy": func(s *session) {
		byPolicy, byArgument := s.exchange("policy", "fanout", nil), s.exchange("argument", "fanout", nil)
		queues := []string{s.queue("policy", nil, byPolicy, ""), s.queue("argument", nil, byArgument, "")}
		exchanges := []string{s.exchange("x-old", "direct", nil), s.exchange("x-own", "direct", amqp.Table{"alternate-exchange": byArgument})}
		s.policy("p", "x-", "exchanges", 0, object{"alternate-exchange": byPolicy})
		exchanges = append(exchanges, s.exchange("x-later", "direct", nil))
		publishAll := func() {
			for _, x := range exchanges {
				s.publish(x, "unbound", text(x))
			}
			s.drain(queues...)
		}
		publishAll()
		s.deletePolicy("p")
		publishAll()
	},
	"a default queue type": func(s *session) {
		const vhost = "typed"
		s.manage(http.MethodPut, "vhosts/"+vhost, object{})
		s.url += vhost
		s.try("before", declareDurable("old", nil))
		s.manage(http.MethodPut, "vhosts/"+vhost, object{"default_queue_type": "quorum"})
		s.try("an old queue again", declareDurable("old", nil))
		s.try("with no type", inTurn(declareDurable("new", nil), declareDurable("new", quorum), declareDurable("new", nil)))
		s.try("with a classic queue's argument", declareDurable("ranked", amqp.Table{"x-max-priority": 5}))
		classic := amqp.Table{"x-queue-type": "classic"}
		s.try("named", declareDurable("classic", classic))
		s.try("auto-delete", inTurn(declareQueue("a", true, true, false, nil), declareQueue("a", true, true, false, classic)))
		s.try("exclusive", inTurn(declareQueue("e", true, false, true, nil), declareQueue("e", true, false, true, classic)))
		s.try("transient", inTurn(declareQueue("t", false, false, false, nil), declareQueue("t", false, false, false, classic)))
	},
}
