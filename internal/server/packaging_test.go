package server

import (
	"maps"
	"os"
	"strings"
	"testing"
)

// setImageVariables sets what the Dockerfile's ENV lines do.
func setImageVariables(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	succeed(t, err)
	for line := range strings.Lines(strings.ReplaceAll(string(dockerfile), "\\\n", " ")) {
		if assignments, ok := strings.CutPrefix(line, "ENV "); ok {
			for assignment := range strings.FieldsSeq(assignments) {
				name, value, _ := strings.Cut(assignment, "=")
				t.Setenv(name, value)
			}
		}
	}
}

// These settings are only read. No server starts on them.
func TestTheImagesAddressesRankBelowEverythingElse(t *testing.T) {
	type values = map[string]string
	for name, c := range map[string]struct {
		file                      string
		variables, flags, changed values
	}{
		"alone":                  {},
		"a file with no address": {file: "log: {level: warn}\nlisten:\n"},
		"a file":                 {file: "listen: {sqs: off, http: 127.0.0.1:80}", changed: values{"sqs": Off, "http": "127.0.0.1:80"}},
		"a variable":             {file: "listen: {amqp: off}", variables: values{"WAYBILL_AMQP": "1"}, changed: values{"amqp": "1"}},
		"a flag":                 {flags: values{"kafka": Off}, changed: values{"kafka": Off}},
		"an emptied variable":    {variables: values{"WAYBILL_SQS": ""}, changed: values{"sqs": "127.0.0.1:9324"}},
	} {
		t.Run(name, func(t *testing.T) {
			setImageVariables(t)
			for variable, value := range c.variables {
				t.Setenv(variable, value)
			}
			var path string
			if c.file != "" {
				path = writeIn(t, t.TempDir(), "waybill.yaml", c.file)
			}
			s, err := LoadSettings(path, c.flags)
			succeed(t, err)
			want := values{"http": "0.0.0.0:7420", "amqp": "0.0.0.0:5672", "kafka": "0.0.0.0:9092", "sqs": "0.0.0.0:9324", "management": Off}
			if maps.Copy(want, c.changed); !maps.Equal(s.Listen, want) {
				t.Errorf("got %v, want %v", s.Listen, want)
			}
		})
	}
}

func TestTheUnitReloadsAndOverridesNoSetting(t *testing.T) {
	unit, err := os.ReadFile("../../packaging/waybill.service")
	succeed(t, err)
	for text, want := range map[string]bool{
		"\nExecReload=/bin/kill -HUP $MAINPID\n": true, "\nExecStart=/usr/local/bin/waybill serve\n": true, "\nEnvironment=": false,
	} {
		if strings.Contains(string(unit), text) != want {
			t.Errorf("that the unit has %q is %v", text, !want)
		}
	}
}
