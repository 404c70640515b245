package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

const user, secret = "app", "not-a-real-secret"

// secured is a server that needs TLS and a login, and what its clients need to know.
type secured struct {
	*scene
	authority string
	tls       *tls.Config
}

// Each client writes one record with each of its codecs, keyed by the codec's name, then reads its
// topic as a group of the same name and commits. It prints "record KEY VALUE" for what it reads.
var clients = map[string]struct {
	codecs []string
	run    func(s secured, count int) string
	// murmur says that it partitions as the Java client does.
	murmur bool
}{
	"java":            {everyCodec, runJava, true},
	"confluent-kafka": {everyCodec, runConfluent, false},
	"kcat":            {everyCodec, runKcat, false},
	"sarama":          {everyCodec, runSarama, false},
	"kafkajs":         {everyCodec[:2], runKafkaJS, true},
}

// everyCodec is in the order of Kafka's numbers for them.
var everyCodec = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func TestRealClientsOverTLSAndSASL(t *testing.T) {
	t.Parallel()
	certificate, key, trusting := loopbackCertificate(t)
	w := harness.StartForTest(t, harness.Options{Settings: fmt.Sprintf(
		"users: [{name: %s, secret: %s, roles: [admin]}]\ntls: {cert: %q, key: %q, doors: [kafka]}", user, secret, certificate, key)})
	login := []kgo.Opt{kgo.DialTLSConfig(trusting), kgo.SASL(scram.Auth{User: user, Pass: secret}.AsSha256Mechanism())}

	for name, c := range clients {
		t.Run(name, func(t *testing.T) {
			s := secured{newScene(t, w.Kafka, name, login...), certificate, trusting}
			_, err := s.admin.CreateTopic(s.ctx, 7, 1, nil, name)
			s.check(err)
			var want []string
			for _, codec := range c.codecs {
				s.publishOverHTTP(w, codec, "from-http")
				want = append(want, "record "+codec+" from-http", "record "+codec+" "+strings.Repeat(codec, 100))
			}

			printed := strings.Split(c.run(s, len(want)), "\n")
			got := slices.DeleteFunc(slices.Clone(printed), func(line string) bool { return !strings.HasPrefix(line, "record ") })
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
				t.Errorf("it printed:\n%s", strings.Join(printed, "\n"))
			}
			s.wantCommitted(len(want))

			fromHTTP := map[string]int32{}
			for _, r := range s.poll(s.client(kgo.ConsumeTopics(name)), len(want)) {
				switch codec := string(r.Key); {
				case string(r.Value) == "from-http":
					fromHTTP[codec] = r.Partition
				case everyCodec[r.Attrs.CompressionType()] != codec:
					t.Errorf("%s was stored with codec %d", codec, r.Attrs.CompressionType())
				case c.murmur && fromHTTP[codec] != r.Partition:
					t.Errorf("key %s went to partition %d, and over HTTP to %d", codec, r.Partition, fromHTTP[codec])
				}
			}
		})
	}
}

// loopbackCertificate borrows the one that httptest has for 127.0.0.1.
func loopbackCertificate(t *testing.T) (certificateFile, keyFile string, trusting *tls.Config) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	certificateFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err := errors.Join(err,
		os.WriteFile(certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	trusting = &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AddCert(lender.Certificate())
	return certificateFile, keyFile, trusting
}

func (s *scene) publishOverHTTP(w *harness.Waybill, key, body string) {
	req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, w.URL()+"/v1/topics/"+s.name+"/events", strings.NewReader(body))
	s.check(err)
	req.Header.Set("Waybill-Key", key)
	req.SetBasicAuth(user, secret)
	resp, err := http.DefaultClient.Do(req)
	s.check(err)
	if resp.Body.Close(); resp.StatusCode >= http.StatusMultipleChoices {
		s.Fatal(resp.Status)
	}
}

func (s *scene) wantCommitted(records int) {
	s.Helper()
	committed, err := s.admin.FetchOffsets(s.ctx, s.name)
	s.check(err)
	total := 0
	committed.Each(func(o kadm.OffsetResponse) { total += int(o.At) })
	if total != records {
		s.Errorf("the group committed %d records, want %d", total, records)
	}
}

// output runs a program to its end.
func (s *scene) output(cmd *exec.Cmd, input string) string {
	s.Helper()
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("%s: %v\n%s\n%s", cmd, err, out, &complaints)
	}
	return string(out)
}

func (s *scene) tool(elem ...string) string {
	path, err := harness.Tool(append([]string{"kafka"}, elem...)...)
	s.check(err)
	return path
}

func (s *scene) java(input, main string, args ...string) string {
	s.Helper()
	cmd, err := peers.KafkaTool(s.ctx, main, args...)
	s.check(err)
	return s.output(cmd, input)
}

func runJava(s secured, count int) string {
	return s.java("", "clients/JavaClient.java", s.address, s.name, fmt.Sprint(count),
		"security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location="+s.authority, "sasl.mechanism=SCRAM-SHA-512",
		fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", user, secret))
}

func (s secured) librdkafkaSettings() []string {
	return []string{"security.protocol=SASL_SSL", "ssl.ca.location=" + s.authority, "sasl.mechanism=SCRAM-SHA-256", "sasl.username=" + user, "sasl.password=" + secret}
}

func runConfluent(s secured, count int) string {
	args := append([]string{"clients/confluent.py", s.address, s.name, fmt.Sprint(count)}, s.librdkafkaSettings()...)
	return s.output(exec.CommandContext(s.ctx, s.tool("venv", "bin", "python"), args...), "")
}

func runKcat(s secured, count int) string {
	kcat := func(input string, args ...string) string {
		shared := []string{"-b", s.address, "-m", "60"}
		for _, setting := range s.librdkafkaSettings() {
			shared = append(shared, "-X", setting)
		}
		return s.output(exec.CommandContext(s.ctx, "kcat", append(shared, args...)...), input)
	}
	for _, codec := range everyCodec {
		kcat(codec+":"+strings.Repeat(codec, 100)+"\n", "-P", "-t", s.name, "-K", ":", "-X", "compression.codec="+codec)
	}
	return kcat("", "-G", s.name, "-X", "auto.offset.reset=earliest", "-c", fmt.Sprint(count), "-f", `record %k %s\n`, s.name)
}

func runKafkaJS(s secured, count int) string {
	cmd := exec.CommandContext(s.ctx, "node", "clients/kafkajs.cjs", s.address, s.name, fmt.Sprint(count), user, secret, s.authority)
	cmd.Env = append(os.Environ(), "NODE_PATH="+s.tool("node_modules"))
	return s.output(cmd, "")
}

func runSarama(s secured, count int) string {
	config := func() *sarama.Config {
		c := sarama.NewConfig()
		c.Net.TLS.Enable, c.Net.TLS.Config = true, s.tls
		c.Net.SASL.Enable, c.Net.SASL.User, c.Net.SASL.Password = true, user, secret
		c.Producer.Return.Successes, c.Consumer.Offsets.Initial = true, sarama.OffsetOldest
		return c
	}
	for number, codec := range everyCodec {
		c := config()
		c.Producer.Compression = sarama.CompressionCodec(number)
		producer, err := sarama.NewSyncProducer([]string{s.address}, c)
		s.check(err)
		_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: s.name, Key: sarama.StringEncoder(codec), Value: sarama.StringEncoder(strings.Repeat(codec, 100))})
		s.check(err)
		s.check(producer.Close())
	}

	group, err := sarama.NewConsumerGroup([]string{s.address}, s.name, config())
	s.check(err)
	ctx, done := context.WithCancel(s.ctx)
	defer done()
	reader := &saramaReader{lines: make(chan string, count), done: done}
	s.check(group.Consume(ctx, []string{s.name}, reader))
	s.check(group.Close())
	close(reader.lines)
	var printed strings.Builder
	for line := range reader.lines {
		printed.WriteString(line)
	}
	return printed.String()
}

// saramaReader ends its session once lines is full.
type saramaReader struct {
	lines chan string
	done  func()
}

func (*saramaReader) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaReader) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r *saramaReader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		if r.lines <- fmt.Sprintf("record %s %s\n", m.Key, m.Value); len(r.lines) == cap(r.lines) {
			r.done()
		}
	}
	return nil
}
