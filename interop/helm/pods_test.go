package helm_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	corev1 "k8s.io/api/core/v1"

	"waybill/client"
	"waybill/interop/harness"
	"waybill/interop/peers"
)

const adminSecret = `a "long" secret: $(POD_NAME)`

// pod does a kubelet's work for one of the StatefulSet's pods. A loopback address of its own stands in
// for all of the pod's addresses and for its name in the DNS, and a directory for its root.
type pod struct {
	*harness.Process
	*release
	name, host, root string
}

func (r *release) pod(t *testing.T, ordinal int) *pod {
	p := &pod{release: r, name: fmt.Sprint(r.set.Name, "-", ordinal), host: fmt.Sprint("127.0.0.", ordinal+1), root: t.TempDir()}
	for _, mount := range r.container().VolumeMounts {
		must(t, os.MkdirAll(p.root+mount.MountPath, 0o700))
		for _, volume := range r.set.Spec.Template.Spec.Volumes {
			if volume.Name != mount.Name || volume.Secret == nil {
				continue
			}
			for name, content := range r.secrets[volume.Secret.SecretName].Data {
				onLoopback := strings.ReplaceAll(string(content), "0.0.0.0", p.host)
				must(t, os.WriteFile(filepath.Join(p.root, mount.MountPath, name), []byte(onLoopback), 0o600))
			}
		}
	}
	p.start(t)
	return p
}

func (p *pod) secret(selector *corev1.SecretKeySelector) string {
	return string(p.secrets[selector.Name].Data[selector.Key])
}

func (p *pod) start(t *testing.T) {
	expand := func(text string) string {
		text = strings.ReplaceAll(text, "$(POD_NAME)", p.name)
		if text == p.name+"."+p.set.Spec.ServiceName+".shop.svc.cluster.local" {
			return p.host
		} else if strings.HasPrefix(text, "/") {
			return p.root + text
		}
		return text
	}
	program, err := harness.Binary()
	must(t, err)
	cmd := exec.Command(program)
	for _, arg := range p.container().Args {
		cmd.Args = append(cmd.Args, expand(arg))
	}
	for _, variable := range p.container().Env {
		value := expand(variable.Value)
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			value = p.secret(from.SecretKeyRef)
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+value)
	}
	process, err := harness.StartProcess(cmd, filepath.Join(p.root, "log"))
	must(t, err)
	p.Process = process
	t.Cleanup(process.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, probe := range []*corev1.Probe{p.container().StartupProbe, p.container().LivenessProbe, p.container().ReadinessProbe} {
		must(t, p.Await(ctx, func() error {
			_, err := p.get(ctx, probe.HTTPGet.Port.StrVal, probe.HTTPGet.Path, nil)
			return err
		}))
	}
}

func (p *pod) address(port string) string { return fmt.Sprint(p.host, ":", p.port(port)) }

// get names a host that is not loopback, as a kubelet and Prometheus do.
func (p *pod) get(ctx context.Context, port, path string, prepare func(*http.Request)) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address(port)+path, nil)
	if err != nil {
		return "", err
	}
	if request.Host = "pod.example:7420"; prepare != nil {
		prepare(request)
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if answer.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, answer.Status, body)
	}
	return string(body), err
}

func (p *pod) client(t *testing.T) *client.Client {
	c, err := client.New("http://"+p.address("http"), client.Options{User: "admin", Secret: adminSecret, RetryFor: 30 * time.Second})
	must(t, err)
	return c
}

func (p *pod) wantScraped(t *testing.T) {
	endpoint := p.monitor.Spec.Endpoints[0]
	metrics, err := p.get(t.Context(), endpoint.Port, endpoint.Path, func(r *http.Request) {
		r.SetBasicAuth(p.secret(&endpoint.BasicAuth.Username), p.secret(&endpoint.BasicAuth.Password))
	})
	if must(t, err); !strings.Contains(metrics, "waybill_store_up 1") {
		t.Errorf("the metrics are %.500s", metrics)
	}
}

func (p *pod) wantKafkaBrokers(t *testing.T, want ...string) {
	kafka, err := kgo.NewClient(kgo.SeedBrokers(p.address("kafka")), kgo.DisableClientMetrics(), kgo.SASL(plain.Auth{User: "admin", Pass: adminSecret}.AsMechanism()))
	must(t, err)
	defer kafka.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, p.Await(ctx, func() error {
		brokers, err := kadm.NewClient(kafka).ListBrokers(ctx)
		found := map[string]bool{}
		for _, b := range brokers {
			found[fmt.Sprint(b.Host, ":", b.Port)] = true
		}
		for _, address := range want {
			if !found[address] {
				return fmt.Errorf("the brokers are %v (%w), want %v", found, err, want)
			}
		}
		return nil
	}))
}

func commonValues(kafkaPort int, scraped string) string {
	return fmt.Sprintf(`
admin: {secret: '%s'}
serviceMonitor: {enabled: true, secret: a-secret-for-prometheus, waybillNamespace: %q}
settings: {memory: 200MiB, window: 2000000, kafka: {default_partitions: 2}, users: [{name: app, secret: a-secret-for-an-app, roles: [publish]}]}
ports: {http: %d, amqp: %d, kafka: %d, sqs: 0, cluster: %d}
`, adminSecret, scraped, harness.FreePort(), harness.FreePort(), kafkaPort, harness.FreePort())
}

func publishOne(t *testing.T, c *client.Client) {
	_, err := c.PutTopic(t.Context(), client.Topic{Name: "orders"})
	must(t, err)
	_, err = c.PutSubscription(t.Context(), client.Subscription{Name: "billing", Bindings: []client.Binding{{Topic: "orders"}}})
	must(t, err)
	_, err = c.Publish(t.Context(), "orders", client.Event{Body: []byte("kept")})
	must(t, err)
}

func wantOne(t *testing.T, c *client.Client) {
	got, err := c.Receive(t.Context(), "billing", client.ReceiveOptions{})
	if must(t, err); len(got) != 1 || string(got[0].Body) != "kept" {
		t.Errorf("received %v", got)
	}
}

func TestOneNodeKeepsItsDataOnItsVolume(t *testing.T) {
	r := render(t, commonValues(harness.FreePort(), "default"))
	p := r.pod(t, 0)
	publishOne(t, p.client(t))
	p.wantScraped(t)
	p.wantKafkaBrokers(t, p.address("kafka"))
	must(t, p.Stop())
	if _, err := os.Stat(p.root + "/data/waybill/WAYBILL_FORMAT"); err != nil || r.set.Spec.VolumeClaimTemplates[0].Name != "data" {
		t.Errorf("the data is not on the volume: %v", err)
	}
	p.start(t)
	wantOne(t, p.client(t))
}

func TestSeveralNodesSharePostgreSQL(t *testing.T) {
	database, err := peers.StartPostgres(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = database.Close() })
	// Only the value can tell the first pod to call itself localhost.
	port := harness.FreePort()
	advertised := []string{fmt.Sprint("localhost:", port), fmt.Sprint("127.0.0.2:", port)}
	r := render(t, commonValues(port, "*")+fmt.Sprintf("replicas: 2\npostgres: {url: %q}\nkafka: {advertise: [%q, %q]}", database.URL("postgres"), advertised[0], advertised[1]))
	first := r.pod(t, 0)
	publishOne(t, first.client(t))
	second := r.pod(t, 1)
	second.wantKafkaBrokers(t, advertised...)
	first.wantScraped(t)
	second.wantScraped(t)
	must(t, first.Stop())
	wantOne(t, second.client(t))
}
