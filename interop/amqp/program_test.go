package amqp_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/interop/harness"
)

func TestConfirmedMessagesSurviveKill(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := newSession(t, "waybill", urlOf(w), "kill")
	x := s.exchange("x", "fanout", nil)
	queues := []string{s.queue("classic", nil, x, ""), s.queue("quorum", quorum, x, "")}
	log, held := s.queue("stream", stream, x, ""), s.queue("held", nil)
	s.must(declareQueue(s.name("transient"), false, false, false, nil)(s.ch))
	s.must(declareQueue(s.name("exclusive"), true, false, true, nil)(s.ch))
	s.send(held, "acked", "unacked")
	s.must(s.get(s.ch, held).Ack(false))
	s.get(s.ch, held)

	// The kill falls while the publisher is at full speed, with many confirms outstanding.
	const killAfter, most = 5000, 200_000
	confirms := s.ch.NotifyPublish(make(chan amqp.Confirmation, most))
	go func(ch *amqp.Channel) {
		for n := 1; n <= most && publish(x, "", text(strconv.Itoa(n)))(ch) == nil; n++ {
		}
	}(s.ch)
	confirmed := 0
	for await(s, confirms).Ack {
		if confirmed++; confirmed == killAfter {
			w.Kill()
		}
	}
	if confirmed < killAfter {
		t.Fatalf("only %d were confirmed", confirmed)
	}

	s.must(w.Restart(t.Context()))
	s = newSession(t, "waybill", urlOf(w), "kill")
	for _, q := range append(queues, log) {
		deliveries := s.consume(s.withPrefetch(1000), q, "c", from("first"))
		for n := 1; n <= confirmed; n++ {
			d := await(s, deliveries)
			if s.must(d.Ack(false)); string(d.Body) != strconv.Itoa(n) {
				t.Fatalf("%s has %q in place of %d, of %d confirmed", q, d.Body, n, confirmed)
			}
		}
	}
	if d := s.get(s.ch, held); string(d.Body) != "unacked" || !d.Redelivered {
		t.Errorf("got %q, redelivered %v", d.Body, d.Redelivered)
	}
	if s.exists(s.name("transient")) || s.exists(s.name("exclusive")) {
		t.Error("a temporary queue outlived the server")
	}
}

func TestTheServersConsumerTimeout(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{Settings: "amqp: {consumer_timeout: 1s}\n"})
	s := newSession(t, "waybill", urlOf(w), "timeout")
	q, ch := s.queue("q", nil), s.channel()
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	s.send(q, "m")
	s.get(ch, q)
	if closed := await(s, closes); !strings.Contains(closed.Reason, "used: 1000 ms") {
		t.Errorf("the channel closed with %v", closed)
	}
	if d := s.get(s.ch, q); !d.Redelivered {
		t.Errorf("%q came as new", d.Body)
	}
}

func TestRefusedLogins(t *testing.T) {
	shareBrokers(t)
	w := harness.StartForTest(t, harness.Options{Env: []string{"WAYBILL_ADMIN_SECRET=a-secret-for-this-test"}})
	want := observe(t, "rabbitmq", rabbitMQ(t).URL(), "login", refusedLogins)
	if got := observe(t, "waybill", "amqp://admin:a-secret-for-this-test@"+w.AMQP+"/", "login", refusedLogins); !slices.Equal(got, want) {
		t.Errorf("RabbitMQ saw\n%s\nand Waybill\n%s", strings.Join(want, "\n"), strings.Join(got, "\n"))
	}
}

func TestTLSWithAUser(t *testing.T) {
	t.Parallel()
	// httptest holds a certificate for 127.0.0.1.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "server.pem")
	if err := os.WriteFile(file, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	), 0o600); err != nil {
		t.Fatal(err)
	}
	w := harness.StartForTest(t, harness.Options{
		Settings: fmt.Sprintf("tls: {cert: %s, key: %[1]s}\n", file),
		Env:      []string{"WAYBILL_ADMIN_SECRET=a-secret-for-this-test"},
	})
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(donor.Certificate())
	if _, err := amqp.DialTLS("amqps://guest:guest@"+w.AMQP, trust); err == nil {
		t.Error("guest was let in")
	}
	s := &session{t: t, broker: "waybill"}
	s.conn, err = amqp.DialTLS("amqps://admin:a-secret-for-this-test@"+w.AMQP, trust)
	s.must(err)
	defer s.conn.Close()
	s.ch = s.confirming()
	s.send(s.queue("q", nil), "m")
	if got := s.takeAll("q"); !slices.Equal(got, []string{"m"}) {
		t.Errorf("got %q", got)
	}
}

// TestImport has RabbitMQ export a topology, and runs the same scenario on it and on the import.
func TestImport(t *testing.T) {
	shareBrokers(t)
	rabbit, w := rabbitMQ(t), harness.StartForTest(t, harness.Options{})
	s := newSession(t, "rabbitmq", rabbit.URL(), "import")
	s.must(errorOf(rabbit.Control(t.Context(), "set_policy", "bury", `^import\.billing$`,
		`{"dead-letter-exchange": "import.dead", "queue-leader-locator": "balanced"}`, "--apply-to", "queues")))
	declare := func(s *session) (front, billing, large, dead string) {
		front, orders := s.exchange("front", "topic", nil), s.exchange("orders", "headers", nil)
		s.must(s.ch.ExchangeBind(orders, "order.*", front, false, nil))
		large = s.queue("large", amqp.Table{"x-max-length": 1})
		s.must(bind(large, "", orders, amqp.Table{"x-match": "any", "size": 10})(s.ch))
		return front, s.queue("billing", nil, front, "#"), large, s.queue("dead", quorum, s.exchange("dead", "fanout", nil), "")
	}
	front, billing, large, dead := declare(s)
	use := func(s *session) {
		for i, size := range []int{10, 10, 1} {
			s.publish(front, "order.paid", withHeaders(fmt.Sprint(i), amqp.Table{"size": size}))
		}
		s.must(s.get(s.ch, billing).Reject(false))
		s.seeDelivery(s.get(s.ch, dead))
		s.drain(billing, large)
		declare(s)
	}

	file := filepath.Join(t.TempDir(), "definitions.json")
	s.must(errorOf(rabbit.Control(t.Context(), "export_definitions", file)))
	cmd, err := w.Command(t.Context(), "import", "rabbitmq", file)
	s.must(err)
	// The export also holds what the scenarios have declared so far, temporary queues included.
	report, _ := cmd.CombinedOutput()
	for _, words := range []string{"queue-leader-locator has no effect", "guest"} {
		if !strings.Contains(string(report), words) {
			t.Errorf("the report lacks %q:\n%s", words, report)
		}
	}
	want, got := observe(t, "rabbitmq", rabbit.URL(), "import", use), observe(t, "waybill", urlOf(w), "import", use)
	if !slices.Equal(got, want) {
		t.Errorf("RabbitMQ saw\n%s\nand Waybill\n%s\nafter\n%s", strings.Join(want, "\n"), strings.Join(got, "\n"), report)
	}
}
