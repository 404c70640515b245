package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"waybill/client"
	"waybill/internal/server"
	"waybill/internal/text/yamlfile"
)

// site is a server in this process, and the real program aimed at it.
type site struct {
	*testing.T
	server *server.Server
	client *client.Client
	env    []string
}

const siteSecret = "the-secret-of-the-admin"

func newSite(t *testing.T, env ...string) *site {
	settings := server.LocalSettings(t.TempDir())
	settings.AdminSecret = siteSecret
	s := &site{T: t, server: must(server.Start(t.Context(), settings))}
	s.client = must(client.New(s.server.URL(), client.Options{Secret: siteSecret}))
	s.env = slices.Concat(scriptEnvironment(), env, []string{"WAYBILL_SERVER=" + s.server.URL(), "WAYBILL_SECRET=" + siteSecret})
	t.Cleanup(func() {
		s.client.Close()
		if err := s.server.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *site) try(input string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	var out, complaints strings.Builder
	cmd := exec.CommandContext(ctx, "waybill", args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.env, strings.NewReader(input), &out, &complaints
	err = cmd.Run()
	return out.String(), complaints.String(), err
}

func (s *site) run(input string, args ...string) (stdout, stderr string) {
	s.Helper()
	stdout, stderr, err := s.try(input, args...)
	if err != nil {
		s.Fatalf("waybill %s: %v\n%s%s", strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout, stderr
}

func (s *site) export(flags ...string) string {
	s.Helper()
	file, _ := s.run("", append([]string{"export"}, flags...)...)
	return file
}

func (s *site) apply(file string, flags ...string) string {
	s.Helper()
	shown, _ := s.run(file, append([]string{"apply", "-f", "-"}, flags...)...)
	return shown
}

var aChange = regexp.MustCompile(`would (create|update|delete)`)

func (s *site) wantNoChange(file string) {
	s.Helper()
	if shown := s.apply(file, "--dry-run", "--prune"); aChange.MatchString(shown) || !strings.Contains(shown, "unchanged") {
		s.Errorf("the file would change the server:\n%s\n%s", shown, file)
	}
}

func (s *site) wantMatch(text string, patterns ...string) {
	s.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			s.Errorf("no match for %s in\n%s", pattern, text)
		}
	}
}

// everySetting returns a file and its variables. All its addresses are of a server of the test's own.
func everySetting(t *testing.T) (file string, env []string, secrets map[string]string) {
	peer := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(peer.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: peer.Certificate().Raw})
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(peer.TLS.Certificates[0].PrivateKey))}))
	env = []string{"PEER=" + peer.Listener.Addr().String(), "CERTIFICATE=" + string(certificate), "KEY=" + key}

	file = string(must(os.ReadFile("testdata/every_setting.yaml")))
	secrets = map[string]string{"SUBSCRIPTION_HOOK_PUSH_TLS_KEY": key}
	for i, name := range regexp.MustCompile(`\b(USER|SUBSCRIPTION|SOURCE)_\w+`).FindAllString(file, -1) {
		secrets[name] = fmt.Sprintf("confidential-$-value-number-%d", i)
	}
	for name, value := range secrets {
		env = append(env, name+"="+value)
	}
	return file, env, secrets
}

func TestAnExportWithEverySettingMakesTheSameServer(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	original, env, secrets := everySetting(t)
	first, second := newSite(t, env...), newSite(t, env...)
	first.apply(original)
	file := first.export()

	var read topology
	must(yamlfile.Decode("the export", strings.NewReader(file), &read))
	used := map[string]bool{}
	noteSettings(reflect.ValueOf(read), used)
	for _, setting := range slices.Sorted(maps.Keys(used)) {
		if !used[setting] {
			t.Errorf("the export does not use %s: add it to testdata/every_setting.yaml", setting)
		}
	}
	if want := "#   " + strings.Join(slices.Sorted(maps.Keys(secrets)), "\n#   ") + "\ntopics:"; !strings.Contains(file, ":\n"+want) {
		t.Errorf("the export does not list the variables\n%s\nbut is\n%s", want, file)
	}
	for _, unwanted := range []string{"confidential", "PRIVATE KEY", client.Hidden, "created_at", "stats", "has_secret", "lease: 30s"} {
		if strings.Contains(file, unwanted) {
			t.Errorf("the export holds %q", unwanted)
		}
	}
	first.wantNoChange(file)
	first.wantNoChange(first.export("--json"))

	second.apply(file)
	if again := second.export(); again != file {
		t.Errorf("the second export differs:\n%s\nfrom the first:\n%s", again, file)
	}
	second.wantNoChange(original)
	if got, want := must(second.client.Subscription(t.Context(), "hook")).Push.Transform, "'${PRICE} costs $5, $$ or ${$}'"; got != want {
		t.Errorf("the transform is %s, and should be %s", got, want)
	}

	kept := first.export("--keep-secrets")
	first.env = first.env[len(first.env)-2:]
	first.wantNoChange(kept)
	if _, complaints, err := newSite(t).try(kept, "apply", "-f", "-"); err == nil || !strings.Contains(complaints, "no secret to keep") {
		t.Errorf("a server without the secrets answered %v: %s", err, complaints)
	}
	if shop := second.export("--namespace", "shop"); !strings.Contains(shop, "USER_ORDERS") || strings.Contains(shop, "oncall") || strings.Contains(shop, "unlimited") {
		t.Errorf("the export of one namespace is\n%s", shop)
	}
}

// noteSettings gives used an entry for each field that a file can set, which is true if v sets it anywhere.
func noteSettings(v reflect.Value, used map[string]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		noteSettings(v.Elem(), used)
	case reflect.Slice:
		for i := range v.Len() {
			noteSettings(v.Index(i), used)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			field := v.Type().Field(i)
			if field.IsExported() && field.Tag.Get("readOnly") == "" && !strings.Contains(field.Tag.Get("doc"), "Ignored when put back") {
				name := v.Type().Name() + "." + field.Name
				used[name] = used[name] || !v.Field(i).IsZero()
				noteSettings(v.Field(i), used)
			}
		}
	}
}

func TestSecretsThatWouldShareAVariableGetOneEach(t *testing.T) {
	e := &exporter{topology: topology{Users: []client.User{{Name: "a-b"}, {Name: "a.b"}, {Name: "c"}}}}
	variables := e.protectTexts(false)
	if len(variables) != 3 || slices.Contains(variables, "USER_A_B_SECRET") || e.Users[0].Secret == e.Users[1].Secret || e.Users[2].Secret != "${USER_C_SECRET}" {
		t.Errorf("got %q for %+v", variables, e.Users)
	}
}
