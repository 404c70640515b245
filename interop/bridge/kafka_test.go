package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const kafkaPassword = "kafka-password"

// kafka has a plain listener, and one that takes only SASL over TLS.
type kafka struct {
	*peers.Kafka
	certificate
	plain, secure string
	admin         *kadm.Client
}

func startKafka(t *testing.T) *kafka {
	k := &kafka{certificate: newCertificate(t), plain: harness.FreeAddr(), secure: harness.FreeAddr()}
	keys, controller := filepath.Join(t.TempDir(), "keys.pem"), harness.FreeAddr()
	must(t, os.WriteFile(keys, []byte(k.key+k.cert), 0o600))
	listeners := fmt.Sprintf("PLAINTEXT://%s,SASL_SSL://%s", k.plain, k.secure)
	const login = "listener.name.sasl_ssl.%s.sasl.jaas.config=org.apache.kafka.common.security.%s required %s;"
	k.Kafka = peers.StartKafkaForTest(t, peers.KafkaOptions{Properties: []string{
		"listeners=" + listeners + ",CONTROLLER://" + controller, "advertised.listeners=" + listeners, "controller.quorum.voters=1@" + controller,
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + keys, "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		fmt.Sprintf(login, "plain", "plain.PlainLoginModule", `user_bridge="`+kafkaPassword+`"`),
		fmt.Sprintf(login, "scram-sha-256", "scram.ScramLoginModule", ""), fmt.Sprintf(login, "scram-sha-512", "scram.ScramLoginModule", ""),
		"transaction.state.log.num.partitions=1",
	}})
	k.admin = kadm.NewClient(k.connect(t))
	return k
}

func (k *kafka) connect(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	c := sure(kgo.NewClient(append(opts, kgo.SeedBrokers(k.plain), kgo.MetadataMinAge(50*time.Millisecond), kgo.UnknownTopicRetries(-1))...))(t)
	t.Cleanup(c.Close)
	return c
}

func (k *kafka) newQueue(t *testing.T) queue { return k.newTopic(t, uniqueName(), nil) }

func (k *kafka) newTopic(t *testing.T, topic string, configs map[string]*string) queue {
	eventually(t, func() error { _, err := k.admin.CreateTopic(t.Context(), 4, 1, configs, topic); return err })
	eventually(t, func() error {
		ends, err := k.admin.ListEndOffsets(t.Context(), topic)
		return errors.Join(err, ends.Error())
	})
	c := k.connect(t, kgo.DefaultProduceTopic(topic), kgo.ConsumeTopics(topic))
	return queue{
		source: client.Source{Kafka: &client.KafkaSource{Brokers: []string{k.plain}, Topic: topic, Group: topic}},
		push:   client.Push{Kafka: &client.KafkaDestination{Brokers: []string{k.plain}, Topic: topic}},
		send:   func(messages ...message) { produce(t, c, messages) },
		take: func() (messages []message) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			for record := range c.PollFetches(ctx).RecordsAll() {
				m := message{string(record.Key), string(record.Value), map[string]string{}}
				for _, h := range record.Headers {
					m.headers[h.Key] = string(h.Value)
				}
				messages = append(messages, m)
			}
			return messages
		},
	}
}

func produce(t *testing.T, c *kgo.Client, messages []message) {
	records := make([]*kgo.Record, len(messages))
	for i, m := range messages {
		records[i] = kgo.KeyStringRecord(m.key, m.body)
		for name, value := range m.headers {
			records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, c.ProduceSync(ctx, records...).FirstErr())
}

// The source commits its offsets once a second, which leaves the same gap. "a group that is
// behind" makes sure of it.
func (*kafka) loseAcks() {}
func (*kafka) cut()      {}

func (k *kafka) interrupt(t *testing.T, during func()) {
	k.Kill()
	during()
	must(t, k.Restart(t.Context()))
}

func TestKafka(t *testing.T) {
	t.Parallel()
	k := startKafka(t)
	for name, test := range map[string]func(*testing.T){
		"everything carries over": func(t *testing.T) { carriesEverything(t, k) },
		"an unfit record":         func(t *testing.T) { setsAside(t, k, message{key: strings.Repeat("k", 70_000)}, "key bytes") },
		"an oversized event": func(t *testing.T) {
			deadLettersOnlyTheOversized(t, k.newTopic(t, uniqueName(), map[string]*string{"max.message.bytes": new("10000")}).push, 20_000)
		},
		"the time carries over": func(t *testing.T) { carriesTheTime(t, k) }, "times that the topic refuses": k.takesEveryTime,
		"a rebalance": k.rebalances, "a group that is behind": k.ignoresAGroupThatIsBehind, "latest": k.startsAtLatestOnce,
		"a topic made again": k.readsATopicMadeAgain, "transactions": k.readsOnlyCommitted, "credentials": k.logsIn,
	} {
		t.Run(name, test)
	}
	t.Run("crashes", func(t *testing.T) { survivesCrashes(t, k) })
}

func (k *kafka) rebalances(t *testing.T) {
	r, q, sent := newRig(t), k.newQueue(t), 0
	keepSendingUntil := func(name string) {
		before := r.awaitSource(name, running).Published
		r.awaitSource(name, func(s *client.SourceStats) bool {
			q.send(numbered(sent, sent+keys)...)
			sent += keys
			return s.Published > before
		})
	}
	r.read("first", q.source)
	keepSendingUntil("first")
	r.read("second", q.source)
	keepSendingUntil("second")
	must(t, r.DeleteSource(r.ctx, "first"))
	keepSendingUntil("second")
	r.awaitEvents(sent)
	r.awaitSource("second", drained)
	r.wantLog(sent)
}

func (k *kafka) ignoresAGroupThatIsBehind(t *testing.T) {
	r, q := newRig(t), k.newQueue(t)
	q.send(numbered(0, 20)...)
	r.read("in", q.source)
	r.awaitEvents(20)
	r.pauseSource("in", true)
	starts := sure(k.admin.ListStartOffsets(r.ctx, q.source.Kafka.Topic))(t).Offsets()
	eventually(t, func() error { return k.admin.CommitAllOffsets(r.ctx, q.source.Kafka.Group, starts) })
	q.send(numbered(20, 21)...)
	r.pauseSource("in", false)
	r.awaitSource("in", drained)
	r.wantLog(21)
}

func (k *kafka) startsAtLatestOnce(t *testing.T) {
	r, q := newRig(t), k.newQueue(t)
	q.send(numbered(100, 120)...)
	q.source.Kafka.Start = "latest"
	r.read("in", q.source)
	r.awaitSource("in", running)
	r.pauseSource("in", true)
	q.send(numbered(0, 10)...)
	r.pauseSource("in", false)
	r.wantLog(10)
}

func (k *kafka) readsATopicMadeAgain(t *testing.T) {
	r, q := newRig(t), k.newQueue(t)
	q.send(numbered(0, 14)...)
	r.read("in", q.source)
	r.awaitEvents(14)
	r.awaitSource("in", drained)
	sure(k.admin.DeleteTopic(r.ctx, q.source.Kafka.Topic))(t)
	k.newTopic(t, q.source.Kafka.Topic, nil).send(numbered(14, 70)...)
	r.wantLog(70)
}

func (k *kafka) readsOnlyCommitted(t *testing.T) {
	r, q := newRig(t), k.newQueue(t)
	producer := k.connect(t, kgo.DefaultProduceTopic(q.source.Kafka.Topic), kgo.TransactionalID(uniqueName()))
	transact := func(end kgo.TransactionEndTry, messages []message) {
		must(t, producer.BeginTransaction())
		produce(t, producer, messages)
		must(t, producer.EndTransaction(r.ctx, end))
	}
	transact(kgo.TryAbort, numbered(100, 110))
	transact(kgo.TryCommit, numbered(0, 10))
	r.read("in", q.source)
	r.awaitEvents(10)
	r.awaitSource("in", drained)
	r.wantLog(10)
}

func (k *kafka) logsIn(t *testing.T) {
	r, q := newRig(t), k.newQueue(t)
	q.send(numbered(0, 1)...)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		login := kadm.UpsertSCRAM{User: "bridge", Mechanism: mechanism, Iterations: 4096, Password: kafkaPassword}
		must(t, sure(k.admin.AlterUserSCRAMs(r.ctx, nil, []kadm.UpsertSCRAM{login}))(t).Error())
	}
	trusted, topic := &client.TLS{CA: k.cert}, q.source.Kafka.Topic
	settings := func(topic, mechanism, password string, tls *client.TLS) (client.Source, client.Push) {
		brokers, sasl := []string{k.secure}, &client.SASL{Mechanism: mechanism, User: "bridge", Password: password}
		return client.Source{Kafka: &client.KafkaSource{Brokers: brokers, Topic: topic, SASL: sasl, TLS: tls}},
			client.Push{Kafka: &client.KafkaDestination{Brokers: brokers, Topic: topic, SASL: sasl, TLS: tls}}
	}
	for i, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		source, _ := settings(topic, mechanism, kafkaPassword, trusted)
		r.read(mechanism, source)
		r.awaitEvents(i + 1)
		must(t, r.DeleteSource(r.ctx, mechanism))
	}
	for _, wrong := range []struct {
		topic, password string
		tls             *client.TLS
		class           client.Class
		cause           string
	}{
		{topic, "wrong-password", trusted, "auth", "SASL_AUTHENTICATION_FAILED"},
		{topic, kafkaPassword, &client.TLS{}, "unavailable", "certificate"},
		{topic, kafkaPassword, nil, "unavailable", "TLS"},
		{"missing", kafkaPassword, trusted, "rejected", "UNKNOWN_TOPIC"},
	} {
		source, push := settings(wrong.topic, "", wrong.password, wrong.tls)
		r.wantSourceFault(source, wrong.cause)
		r.wantPushFault(push, wrong.class, wrong.cause)
	}
	r.wantNotLogged(kafkaPassword, "wrong-password")
}
