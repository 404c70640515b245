// Package helm_test renders the chart with the real Helm, and runs what it renders on loopback.
package helm_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	monitoringv1 "github.com/prometheus-operator/prometheus-operator/pkg/apis/monitoring/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"waybill/interop/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// helm runs a command on the chart that needs no cluster, and is given none.
func helm(t *testing.T, values string, args ...string) (string, error) {
	program, err := harness.Tool("helm", "bin", "helm")
	must(t, err)
	root, err := harness.RepoRoot()
	must(t, err)
	home := t.TempDir()
	must(t, os.WriteFile(filepath.Join(home, "values.yaml"), []byte(values), 0o600))
	cmd := exec.CommandContext(t.Context(), program, append(args, filepath.Join(root, "deploy/helm/waybill"), "--values", filepath.Join(home, "values.yaml"))...)
	cmd.Env = []string{"HOME=" + home}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// release is what the chart renders, in Kubernetes' own types.
type release struct {
	set      appsv1.StatefulSet
	budget   policyv1.PodDisruptionBudget
	monitor  monitoringv1.ServiceMonitor
	secrets  map[string]*corev1.Secret
	services map[string]*corev1.Service
}

// render lints the chart, and refuses any field that the API server's strict decoding would.
func render(t *testing.T, values string) *release {
	if out, err := helm(t, values, "lint", "--strict"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := helm(t, values, "template", "--namespace", "shop", "waybill")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	r := &release{secrets: map[string]*corev1.Secret{}, services: map[string]*corev1.Service{}}
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(out, -1)[1:] {
		var head metav1.PartialObjectMetadata
		must(t, yaml.Unmarshal([]byte(document), &head))
		var object any
		switch kind := head.APIVersion + " " + head.Kind; kind {
		case "apps/v1 StatefulSet":
			object = &r.set
		case "policy/v1 PodDisruptionBudget":
			object = &r.budget
		case "monitoring.coreos.com/v1 ServiceMonitor":
			object = &r.monitor
		case "v1 Secret":
			r.secrets[head.Name] = &corev1.Secret{}
			object = r.secrets[head.Name]
		case "v1 Service":
			r.services[head.Name] = &corev1.Service{}
			object = r.services[head.Name]
		default:
			t.Fatalf("the chart renders a %q", kind)
		}
		encoded, err := yaml.YAMLToJSONStrict([]byte(document))
		must(t, err)
		if faults, err := strictjson.UnmarshalStrict(encoded, object); err != nil || len(faults) > 0 {
			t.Fatalf("%s %s: %v %v", head.Kind, head.Name, err, faults)
		}
		if faults := validation.IsDNS1035Label(head.Name); len(faults) > 0 {
			t.Errorf("%s %s: %v", head.Kind, head.Name, faults)
		}
	}
	r.checkReferences(t)
	return r
}

func (r *release) container() corev1.Container { return r.set.Spec.Template.Spec.Containers[0] }

func (r *release) port(name string) int32 {
	for _, port := range r.container().Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}

// checkReferences finds what decodes well and selects nothing.
func (r *release) checkReferences(t *testing.T) {
	pod := labels.Set(maps.Clone(r.set.Spec.Template.Labels))
	selects := func(selector map[string]string, set labels.Set) bool {
		return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(set)
	}
	if !selects(r.set.Spec.Selector.MatchLabels, pod) || !selects(r.budget.Spec.Selector.MatchLabels, pod) {
		t.Error("the StatefulSet or the disruption budget does not select the pods")
	}
	if s := r.services[r.set.Spec.ServiceName]; s == nil || s.Spec.ClusterIP != corev1.ClusterIPNone {
		t.Error("the pods have no headless Service")
	}
	monitored := 0
	for name, s := range r.services {
		if pod[appsv1.StatefulSetPodNameLabel] = strings.TrimSuffix(name, "-kafka"); !selects(s.Spec.Selector, pod) {
			t.Errorf("the Service %s selects no pod", name)
		}
		if slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return r.port(p.TargetPort.StrVal) == 0 }) {
			t.Errorf("the Service %s names a port that the pods lack", name)
		}
		if selects(r.monitor.Spec.Selector.MatchLabels, s.Labels) {
			monitored++
		}
	}
	if r.monitor.Name != "" && monitored != 1 {
		t.Errorf("each pod would be scraped %d times", monitored)
	}
}

func TestEveryValueRendersValidObjects(t *testing.T) {
	r := render(t, `
replicas: 3
admin: {existingSecret: mine}
postgres: {existingSecret: mine}
encryption: {existingSecret: mine}
tls: {existingSecret: certificate}
serviceMonitor: {enabled: true, existingSecret: mine, labels: {release: prometheus}, tlsConfig: {serverName: waybill}}
kafka: {podServiceType: LoadBalancer, advertise: [a.example, b.example, c.example]}
ports: {sqs: 0}
image: {tag: 2}
imagePullSecrets: [{name: registry}]
serviceAccountName: archive
service: {type: LoadBalancer, annotations: {a: b}}
env: [{name: AWS_REGION, value: eu-west-1}]
envFrom: [{secretRef: {name: aws}}]
podAnnotations: {a: b}
nodeSelector: {disk: fast}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
disruptionBudget: {maxUnavailable: 34%}
`)
	if len(r.services) != 5 || r.port("sqs") != 0 || len(r.set.Spec.VolumeClaimTemplates) > 0 || len(r.secrets["waybill"].Data) > 0 {
		t.Errorf("%d Services, the ports %v, and the claims %v", len(r.services), r.container().Ports, r.set.Spec.VolumeClaimTemplates)
	}
	if r.container().ReadinessProbe.HTTPGet.Scheme != corev1.URISchemeHTTPS {
		t.Error("the probes do not use TLS")
	}
}

func TestValuesThatCannotWorkAreRefused(t *testing.T) {
	const admin = "admin: {secret: s}\n"
	for values, want := range map[string]string{
		"replicas: 1":         "admin.secret",
		admin + "replicas: 2": "needs postgres",
		admin + "replicas: 2\npostgres: {url: u}\nkafka: {advertise: [a]}": "one address for each",
		admin + "serviceMonitor: {enabled: true}":                          "must log in",
		admin + "ports: {http: 0}":                                         "probes",
		admin + "settings: {data: /elsewhere}":                             "settings.data",
	} {
		if out, err := helm(t, values, "template", "waybill"); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, %s", values, err, out)
		}
	}
}
