package grantstest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/admin/accounts"
	"waybill/internal/base/lists"
	"waybill/internal/bridge"
	"waybill/internal/broker"
	"waybill/internal/door/amqp"
	"waybill/internal/door/dashboard"
	"waybill/internal/door/kafka/kafkatest"
	"waybill/internal/door/rabbitapi"
	"waybill/internal/door/sns"
	"waybill/internal/door/sqs"
	"waybill/internal/protocol/amqp/wire"
)

func (w *world) doors() map[string]door {
	overAWS := func(user string, r row) (bool, string) {
		status, answer := w.askAWS(user, r.door, r.operation, r.arguments)
		return status == http.StatusForbidden && !strings.Contains(answer, "PurgeQueueInProgress"), answer
	}
	return map[string]door{
		"http":       {w.apiRoutes(), w.overHTTP("", http.StatusForbidden)},
		"dashboard":  {dashboard.New(dashboard.Config{Accounts: new(accounts.Directory), Sources: new(bridge.Sources)}).Routes(), w.overHTTP("", http.StatusForbidden)},
		"management": {rabbitapi.Routes(), w.overHTTP("/api/", http.StatusUnauthorized)},
		"amqp":       {lists.Map(amqp.Methods(), wire.Method.String), w.overAMQP},
		"kafka": {lists.Map(w.kafkaCalls(), func(k kmsg.ApiVersionsResponseApiKey) string { return kmsg.NameForKey(k.ApiKey) }),
			func(user string, r row) (bool, string) {
				answer := w.askKafka(user, r.operation, r.arguments)
				return kafkaRefusal.MatchString(answer), answer
			}},
		"sqs": {sqs.Actions(), overAWS},
		"sns": {sns.Actions(), overAWS},
	}
}

// apiRoutes reads the OpenAPI document, which the door makes from its table.
func (w *world) apiRoutes() (routes []string) {
	var document struct{ Paths map[string]map[string]any }
	w.check(json.Unmarshal([]byte(w.must("GET /openapi.json", "")), &document))
	for path, methods := range document.Paths {
		for method := range methods {
			routes = append(routes, strings.ToUpper(method)+" "+path)
		}
	}
	return routes
}

var wildcards = map[string]string{
	"{topic}": "mine-t", "{exchange}": "mine-t", "{subscription}": "mine-s", "{queue}": "mine-s", "{destination}": "mine-s",
	"{group}": "mine-g", "{kind}": "q", "{vhost}": "%2F",
}

func (w *world) overHTTP(prefix string, refusal int) func(string, row) (bool, string) {
	wildcard := regexp.MustCompile(`\{\w+\}`)
	return func(user string, r row) (bool, string) {
		method, path, _ := strings.Cut(r.operation, " ")
		path = prefix + wildcard.ReplaceAllStringFunc(path, func(name string) string {
			if value, usual := wildcards[name]; usual {
				return value
			}
			return "mine-x"
		})
		first, body, _ := strings.Cut(r.arguments, " ")
		switch {
		case strings.HasPrefix(first, "/"):
			path = first
		case strings.HasPrefix(first, "?"):
			path += first
		default:
			body = r.arguments
		}
		status, answer := w.call(user, method+" "+path, body)
		// An event that one may not see is not found.
		hidden := status == http.StatusNotFound && (strings.Contains(path, "$EVENT") || strings.Contains(path, "$HIDDEN"))
		return status == refusal || hidden, fmt.Sprint(status, " ", answer)
	}
}

func (w *world) askAWS(user, service, action, arguments string) (status int, answer string) {
	body := "Action=" + action + "&" + w.expand(arguments)
	r, err := http.NewRequestWithContext(w.t.Context(), http.MethodPost, "http://"+w.server.Addr(broker.DoorSQS)+"/", strings.NewReader(body))
	w.check(err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	digest, keys := sha256.Sum256([]byte(body)), aws.Credentials{AccessKeyID: user, SecretAccessKey: secretOf(user)}
	w.check(signer.NewSigner().SignHTTP(w.t.Context(), keys, r, hex.EncodeToString(digest[:]), service, "us-east-1", time.Now()))
	return w.send(r)
}

// kafkaRefusal has the codes for a topic, a group, the cluster and a transactional id.
var kafkaRefusal = regexp.MustCompile(`"ErrorCode":(29|30|31|53)\b`)

func (w *world) kafkaOf(user string) *kafkatest.Conn {
	if w.kafka[user] == nil {
		c := kafkatest.Dial(w.t, w.server.Addr(broker.DoorKafka))
		kafkatest.Do[kmsg.Response](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		kafkatest.Do[kmsg.Response](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + secretOf(user))})
		w.kafka[user] = c
	}
	return w.kafka[user]
}

func (w *world) kafkaCalls() []kmsg.ApiVersionsResponseApiKey {
	return kafkatest.Do[*kmsg.ApiVersionsResponse](w.kafkaOf(owner), &kmsg.ApiVersionsRequest{}).ApiKeys
}

// askKafka takes the request's fields and gives the answer's, both in JSON.
func (w *world) askKafka(user, name, fields string) string {
	calls := w.kafkaCalls()
	call := calls[slices.IndexFunc(calls, func(k kmsg.ApiVersionsResponseApiKey) bool { return kmsg.NameForKey(k.ApiKey) == name })]
	req := kmsg.RequestForKey(call.ApiKey)
	req.SetVersion(call.MaxVersion)
	if strings.Contains(fields, "$UID") {
		topics := kafkatest.Do[*kmsg.MetadataResponse](w.kafkaOf(owner), &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("mine-t")}}}).Topics
		id, _ := json.Marshal(topics[0].TopicID)
		fields = strings.ReplaceAll(fields, "$UID", string(id))
	}
	if fields != "" {
		decoder := json.NewDecoder(strings.NewReader(fields))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(req); err != nil {
			w.t.Errorf("%s: %v", name, err)
		}
	}
	answer, err := json.Marshal(kafkatest.Do[kmsg.Response](w.kafkaOf(user), req))
	w.check(err)
	return string(answer)
}

func (w *world) amqpOf(user string) *amqp091.Channel {
	if w.amqp[user] == nil {
		c, err := amqp091.DialConfig("amqp://"+w.server.Addr(broker.DoorAMQP), amqp091.Config{
			SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: user, Password: secretOf(user)}},
		})
		w.check(err)
		w.t.Cleanup(func() { _ = c.Close() })
		w.amqp[user] = c
	}
	ch, err := w.amqp[user].Channel()
	w.check(err)
	return ch
}

func (w *world) overAMQP(user string, r row) (bool, string) {
	if strings.Contains(r.arguments, ".unbind") {
		// Anyone who knows both names may remove a binding that is not there.
		w.overAMQP(owner, row{arguments: strings.Replace(r.arguments, ".unbind", ".bind", 1)})
	}
	ch := w.amqpOf(user)
	defer ch.Close()
	err := askAMQP(ch, append(strings.Fields(r.arguments), "", "", ""))
	refusal, _ := errors.AsType[*amqp091.Error](err)
	return refusal != nil && refusal.Code == amqp091.AccessRefused, fmt.Sprint(err)
}

// askAMQP takes a method's name and then its names, in which - is the empty one.
func askAMQP(ch *amqp091.Channel, words []string) (err error) {
	a, b := strings.TrimPrefix(words[1], "-"), words[2]
	var arguments amqp091.Table
	if name, value, given := strings.Cut(b, "="); given {
		if arguments = (amqp091.Table{name: value}); words[3] != "" {
			arguments["x-dead-letter-routing-key"] = words[3]
		}
	}
	switch words[0] {
	case "exchange.declare":
		return ch.ExchangeDeclare(a, "topic", true, false, false, false, arguments)
	case "exchange.inspect":
		return ch.ExchangeDeclarePassive(a, "topic", true, false, false, false, nil)
	case "exchange.delete":
		return ch.ExchangeDelete(a, false, false)
	case "exchange.bind":
		return ch.ExchangeBind(a, "x", b, false, nil)
	case "exchange.unbind":
		return ch.ExchangeUnbind(a, "x", b, false, nil)
	case "queue.declare":
		_, err = ch.QueueDeclare(a, true, false, false, false, arguments)
	case "queue.inspect":
		_, err = ch.QueueDeclarePassive(a, true, false, false, false, nil)
	case "queue.temporary":
		var q amqp091.Queue
		if q, err = ch.QueueDeclare("", false, true, true, false, nil); err == nil {
			if err = ch.QueueBind(q.Name, "x", a, false, nil); err == nil {
				_, err = ch.Consume(q.Name, "", true, false, false, false, nil)
			}
		}
	case "queue.bind":
		return ch.QueueBind(a, "x", b, false, nil)
	case "queue.unbind":
		return ch.QueueUnbind(a, "x", b, nil)
	case "queue.purge":
		_, err = ch.QueuePurge(a, false)
	case "queue.delete":
		_, err = ch.QueueDelete(a, false, false, false)
	case "basic.consume":
		_, err = ch.Consume(a, "", false, false, false, false, nil)
	case "basic.get":
		_, _, err = ch.Get(a, false)
	case "basic.publish":
		return publishAMQP(ch, a, b, words[3])
	default:
		panic("no way to send " + words[0])
	}
	return err
}

// publishAMQP follows the message with a command, by whose answer a refusal has come.
func publishAMQP(ch *amqp091.Channel, exchange, key, copyTo string) error {
	var m amqp091.Publishing
	if copyTo != "" {
		m.Headers = amqp091.Table{"BCC": []any{copyTo}}
	}
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	if errors.Join(ch.Publish(exchange, key, false, false, m), ch.Qos(1, 0, false)) != nil {
		return <-closed
	}
	return nil
}
