package sqs_test

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/internal/door/sns/snstest"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const patience = 20 * time.Second

// converse starts a program that runs until the test ends.
func converse(t *testing.T, cmd *exec.Cmd) (io.Writer, *bufio.Reader) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); inErr != nil || outErr != nil || err != nil {
		t.Fatal(inErr, outErr, err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	return in, bufio.NewReader(out)
}

func boto3(t *testing.T, endpoint string) snstest.Client {
	in, out := converse(t, program(t, tool(t, "venv", "bin", "python"), "clients/boto3_relay.py", endpoint))
	calls, answers := json.NewEncoder(in), json.NewDecoder(out)
	return func(_ context.Context, service, action string, parameters snstest.Object) (snstest.Object, error) {
		var answer struct {
			Result  snstest.Object
			Refusal *snstest.Refusal
		}
		if err := calls.Encode(snstest.Object{"service": service, "action": action, "parameters": parameters}); err != nil {
			return nil, err
		}
		if err := answers.Decode(&answer); err != nil || answer.Refusal == nil {
			return answer.Result, err
		}
		return nil, answer.Refusal
	}
}

// withEachSDK gives play a client of each.
func withEachSDK(t *testing.T, endpoint string, play func(*testing.T, snstest.Client)) {
	t.Run("go", func(t *testing.T) { t.Parallel(); play(t, snstest.GoSDK(endpoint, accessKey, secret, nil)) })
	t.Run("boto3", func(t *testing.T) { t.Parallel(); play(t, boto3(t, endpoint)) })
}

func TestSNSScenariosOnWaybill(t *testing.T) {
	withEachSDK(t, start(t).endpoint, func(t *testing.T, client snstest.Client) {
		for _, scenario := range snstest.Scenarios() {
			t.Run(scenario.Name, func(t *testing.T) { scenario.Run(&snstest.Session{T: t, Client: client, Patience: patience}) })
		}
	})
}

// snsTrial is a test whose failure is only recorded.
type snsTrial struct {
	*testing.T
	failure string
}

func (t *snsTrial) Fatalf(format string, args ...any) {
	t.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

// TestSNSScenariosOnMoto is as TestScenariosOnMoto.
func TestSNSScenariosOnMoto(t *testing.T) {
	t.Parallel()
	moto, err := peers.StartMoto(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(moto.Kill)
	withEachSDK(t, moto.URL(), func(t *testing.T, client snstest.Client) {
		noted := 0
		for _, scenario := range snstest.Scenarios() {
			trial, done := &snsTrial{T: t}, make(chan struct{})
			go func() {
				defer close(done)
				// Moto delivers before it answers a publish, so there is nothing to wait for.
				scenario.Run(&snstest.Session{T: trial, Client: client, Patience: 100 * time.Millisecond})
			}()
			<-done
			departure, departs := motoSNSDepartures[scenario.Name]
			if departs {
				noted++
			}
			if departs && trial.failure == "" {
				t.Errorf("%s: it passes, but the note says that moto %s", scenario.Name, departure)
			} else if !departs && trial.failure != "" {
				t.Errorf("%s: %s", scenario.Name, trial.failure)
			}
		}
		if noted != len(motoSNSDepartures) {
			t.Errorf("%d notes name no scenario", len(motoSNSDepartures)-noted)
		}
	})
}

// loopbackCertificate writes out the one that httptest has for 127.0.0.1, and returns a client that trusts it.
func loopbackCertificate(t *testing.T) (certFile, keyFile string, client *http.Client) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	for file, block := range map[string]pem.Block{certFile: {Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}, keyFile: {Type: "PRIVATE KEY", Bytes: key}} {
		if err == nil {
			err = os.WriteFile(file, pem.EncodeToMemory(&block), 0o600)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return certFile, keyFile, lender.Client()
}

// The validator fetches certificates only by HTTPS.
func TestAWSsValidatorAcceptsTheSignatures(t *testing.T) {
	t.Parallel()
	certFile, keyFile, transport := loopbackCertificate(t)
	w := harness.StartForTest(t, harness.Options{Settings: settings + fmt.Sprintf("tls: {cert: %q, key: %q, doors: [sqs]}\n", certFile, keyFile)})
	s := &snstest.Session{T: t, Client: snstest.GoSDK("https://"+w.SQS, accessKey, secret, transport), Patience: patience}

	cmd := program(t, "node", "clients/sns_subscriber.cjs", w.SQS)
	cmd.Env = append(cmd.Env, "NODE_PATH="+tool(t, "node_modules"), "NODE_EXTRA_CA_CERTS="+certFile)
	_, out := converse(t, cmd)
	giveUp := time.AfterFunc(3*patience, func() { _ = cmd.Process.Kill() })
	defer giveUp.Stop()
	next := func() string {
		line, err := out.ReadString('\n')
		s.OK(err)
		return strings.TrimSpace(line)
	}
	subscriber, topic, q := next(), s.Topic(), s.Queue()
	verdictOn := func(envelope string) string {
		response, err := http.Post(subscriber, "text/plain", strings.NewReader(envelope))
		s.OK(err)
		defer response.Body.Close()
		return next()
	}
	topic.Subscribe(q)
	s.SNS("Subscribe", topic.And(snstest.Object{"Protocol": "http", "Endpoint": subscriber}))
	s.Equal("the handshake", next(), "confirmed: 200")

	for version, more := range map[string]snstest.Object{"1": {"Subject": "Größe"}, "2": {}} {
		topic.Set("SignatureVersion", version)
		topic.Publish("é 🚚 \"x\"\n", more)
		want := "version " + version + `: "é 🚚 \"x\"\n"`
		s.Equal("pushed", next(), want)
		envelope := q.Take(1)[0].Text("Body")
		s.Equal("from a queue", verdictOn(envelope), want)
		s.Equal("altered", verdictOn(strings.Replace(envelope, "🚚", "🚲", 1)), "refused: The message signature is invalid.")
	}
}

func TestKafkaClientsShareAnSNSTopic(t *testing.T) {
	t.Parallel()
	w := harness.StartForTest(t, harness.Options{})
	s := &snstest.Session{T: t, Client: snstest.GoSDK("http://"+w.SQS, "any", "any", nil), Patience: patience}
	topic, q := s.Topic(), s.Queue()
	topic.Set("ArchivePolicy", `{"MessageRetentionPeriod": 1}`)
	topic.Subscribe(q, snstest.Object{"FilterPolicy": `{"n": [2]}`, "FilterPolicyScope": "MessageBody"})
	topic.Publish(`{"n": 0}`, snstest.Object{"MessageGroupId": "g", "MessageAttributes": snstest.Object{"colour": snstest.Attribute("String", "red")}})

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	kafka := func(more kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(kgo.SeedBrokers(w.Kafka), kgo.DefaultProduceTopic(topic.Name()), more)
		s.OK(err)
		t.Cleanup(client.Close)
		return client
	}
	plain, transactional := kafka(kgo.ConsumeTopics(topic.Name())), kafka(kgo.TransactionalID("sns"))
	fetched := plain.PollRecords(ctx, 1)
	s.OK(fetched.Err())
	record := fetched.Records()[0]
	s.Equal("the record", []string{string(record.Key), string(record.Value), record.Headers[0].Key}, []string{"g", `{"n": 0}`, "colour"})

	produce := func(client *kgo.Client) {
		s.OK(client.ProduceSync(ctx, kgo.StringRecord(`{"n": 1}`), kgo.StringRecord(`{"n": 2}`), kgo.StringRecord("text")).FirstErr())
	}
	produce(plain)
	s.Envelope(q.Take(1)[0], `{"n": 2}`)
	s.OK(transactional.BeginTransaction())
	produce(transactional)
	q.Take(0)
	s.OK(transactional.EndTransaction(ctx, kgo.TryCommit))
	s.Envelope(q.Take(1)[0], `{"n": 2}`)
}
