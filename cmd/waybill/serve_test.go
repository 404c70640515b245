//go:build unix

package main

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// reloading is the real program, serving with TLS from a settings file that the test rewrites.
type reloading struct {
	*testing.T
	dir     string
	process *os.Process
	log     *bufio.Scanner
	listen  map[string]string
	trust   *tls.Config
}

func startReloading(t *testing.T, users string) *reloading {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	r := &reloading{T: t, dir: t.TempDir()}
	r.renewCertificate()
	r.writeUsers(users)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := exec.CommandContext(ctx, "waybill", "serve", "--json", "--config", "waybill.yaml")
	cmd.Dir, cmd.Env = r.dir, scriptEnvironment()
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	stderr, err := cmd.StderrPipe()
	r.must(err)
	r.must(cmd.Start())
	t.Cleanup(func() {
		defer cancel()
		_ = cmd.Process.Signal(syscall.SIGTERM)
		r.must(cmd.Wait())
	})
	var ready struct{ Listen map[string]string }
	r.must(json.NewDecoder(stdout).Decode(&ready))
	r.process, r.log, r.listen = cmd.Process, bufio.NewScanner(stderr), ready.Listen
	return r
}

func (r *reloading) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *reloading) write(name, text string) {
	r.must(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
}

func (r *reloading) writeUsers(users string) {
	r.write("waybill.yaml", "tls: {cert: cert.pem, key: key.pem}\nusers: ["+users+"]\nslow_failed_logins: false\n")
}

// renewCertificate writes a new self-signed pair, which is then the only one that clients trust.
func (r *reloading) renewCertificate() {
	public, private, err := ed25519.GenerateKey(nil)
	r.must(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	r.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	r.must(err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	r.write("cert.pem", string(certificate))
	r.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	r.trust = &tls.Config{RootCAs: x509.NewCertPool()}
	r.trust.RootCAs.AppendCertsFromPEM(certificate)
}

// reload sends SIGHUP, and reads the log until it has said each of the texts, in order.
func (r *reloading) reload(texts ...string) {
	r.Helper()
	r.must(r.process.Signal(syscall.SIGHUP))
	for _, text := range texts {
		for found := false; !found; found = strings.Contains(r.log.Text(), text) {
			if !r.log.Scan() {
				r.Fatalf("the server ended before it logged %q", text)
			}
		}
	}
}

func (r *reloading) dialAMQP(name, secret string) (*amqp.Connection, error) {
	return amqp.DialTLS(fmt.Sprintf("amqps://%s:%s@%s", name, secret, r.listen["amqp"]), r.trust.Clone())
}

// wantLogin tries the credentials at every door, each on a new connection.
func (r *reloading) wantLogin(name, secret string, accepted bool) {
	r.Helper()
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: r.trust, DisableKeepAlives: true}}
	errs := map[string]error{}
	for _, path := range []string{"/v1/topics", "/", "/metrics"} {
		response, err := web.Get(fmt.Sprintf("https://%s:%s@%s%s", name, secret, r.listen["http"], path))
		r.must(err)
		r.must(response.Body.Close())
		if errs[path] = nil; response.StatusCode != http.StatusOK {
			errs[path] = fmt.Errorf("status %d", response.StatusCode)
		}
	}

	conn, err := r.dialAMQP(name, secret)
	if errs["amqp"] = err; err == nil {
		r.must(conn.Close())
	}

	kafka, err := kgo.NewClient(kgo.SeedBrokers(r.listen["kafka"]), kgo.DialTLSConfig(r.trust), kgo.DisableClientMetrics(),
		kgo.SASL(scram.Auth{User: name, Pass: secret}.AsSha256Mechanism()))
	r.must(err)
	defer kafka.Close()
	errs["kafka"] = kafka.Ping(r.Context())

	_, errs["sqs"] = sqs.New(sqs.Options{
		BaseEndpoint: new("https://" + r.listen["sqs"]), Region: "us-east-1", HTTPClient: web, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(name, secret, ""),
	}).ListQueues(r.Context(), &sqs.ListQueuesInput{})

	for door, err := range errs {
		if (err == nil) != accepted {
			r.Errorf("%s:%s at %s: got %v, want accepted to be %v", name, secret, door, err, accepted)
		}
	}
}

const (
	userAnn = "{name: ann, secret: first, roles: [admin]}"
	userBob = "{name: bob, secret_file: bob.secret, roles: [admin]}"

	reloadedUsers       = "reloaded the users"
	reloadedCertificate = "reloaded the TLS certificate"
)

func TestSIGHUPReloadsUsersAndTheCertificateAtEveryDoor(t *testing.T) {
	r := startReloading(t, userAnn)
	r.wantLogin("ann", "first", true)
	open, err := r.dialAMQP("ann", "first")
	r.must(err)
	defer open.Close()

	r.write("bob.secret", "second\n")
	r.writeUsers(userBob)
	r.renewCertificate()
	r.reload(reloadedUsers, reloadedCertificate)
	r.wantLogin("bob", "second", true)
	r.wantLogin("ann", "first", false)
	select {
	case <-open.NotifyClose(make(chan *amqp.Error, 1)):
	case <-time.After(30 * time.Second):
		t.Error("the connection of a user who was removed is still open")
	}

	r.write("bob.secret", "third\n")
	r.reload(reloadedUsers)
	r.wantLogin("bob", "third", true)
	r.wantLogin("bob", "second", false)
}

func TestABadReloadKeepsWhatWasThereAndSaysWhy(t *testing.T) {
	r := startReloading(t, userAnn)
	for _, c := range []struct {
		spoil func()
		why   string
	}{
		{func() { r.writeUsers("{name: ann, role: admin}") }, "waybill.yaml:2: users[0].role: unknown field"},
		{func() { r.writeUsers("{name: eve, secret: other, roles: [admin]}, " + userBob) }, "bob.secret: no such file"},
		{func() { r.writeUsers("") }, "would let anyone in"},
		{func() { r.write("waybill.yaml", "") }, "would let anyone in"},
		{func() { r.must(os.Remove(filepath.Join(r.dir, "waybill.yaml"))) }, "waybill.yaml: no such file"},
		{func() { r.write("waybill.yaml", "users: ["+userAnn+"]") }, "takes a restart"},
		{func() { r.writeUsers(userAnn); r.write("key.pem", "half written") }, "read the TLS certificate"},
	} {
		c.spoil()
		r.reload(c.why)
		r.wantLogin("ann", "first", true)
		r.wantLogin("eve", "other", false)
	}
}

func TestAReloadClosesAServerThatHadNoUsers(t *testing.T) {
	r := startReloading(t, "")
	r.reload(reloadedUsers)
	r.writeUsers(userAnn)
	r.reload(reloadedUsers)
	r.wantLogin("ann", "first", true)
	r.wantLogin("eve", "other", false)
}
