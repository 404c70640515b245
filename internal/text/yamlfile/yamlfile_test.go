package yamlfile

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

type sample struct {
	Name    string            `yaml:"name"`
	MaxWait time.Duration     `json:"max_wait,omitempty"`
	Order   string            `yaml:"order" enum:"key,none"`
	Items   []item            `yaml:"items"`
	Labels  map[string]string `yaml:"labels"`
}

type item struct {
	Secret string `yaml:"secret"`
	Count  uint8  `yaml:"count"`
	On     *bool  `yaml:"on"`
}

func (i *item) Validate() error {
	if i.Count == 13 {
		return errors.New("unlucky")
	}
	return nil
}

func read(text string) (sample, *File, error) {
	s := sample{Name: "default"}
	file, err := Decode("f.yaml", strings.NewReader(text), &s)
	return s, file, err
}

const clean = `# a comment
max_wait: 1d12h
order: key
items:
  - &first
    secret: 0123 # not octal
    count: 010
  - <<: *first
    secret: 1.10
    on: yes
labels: {Mixed-Case: no}
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := sample{
		Name: "default", MaxWait: 36 * time.Hour, Order: "key", Labels: map[string]string{"Mixed-Case": "no"},
		Items: []item{{Secret: "0123", Count: 10}, {Secret: "1.10", Count: 10, On: new(true)}},
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":       utf16,
		"blank lines":  "\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"markers":      "---\n" + clean + "...\n",
		"letter case":  strings.NewReplacer("max_wait", "Max-Wait", "order: key", "ORDER: Key").Replace(clean),
	} {
		if got, _, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEmptyFilesKeepTheDefaults(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "---\n", "name:\n"} {
		if got, _, err := read(text); err != nil || got.Name != "default" {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestErrorsGiveLineAndField(t *testing.T) {
	for text, want := range map[string]string{
		"# one\r\n# two\r\ntitle: x\r\n":         "f.yaml:3: title: unknown field: use one of items, labels, max_wait, name, order",
		"name: x\nmax_wait: 30":                  `f.yaml:2: max_wait: "30" is not a duration`,
		"order: keys":                            `f.yaml:1: order: "keys" is not one of key, none`,
		"items:\n- count: 1\n- count: 256":       "f.yaml:3: items[1].count: 256 is out of range",
		"items:\n- count: 1.5":                   `f.yaml:2: items[0].count: "1.5" is not a whole number`,
		"items:\n- on: maybe":                    `f.yaml:2: items[0].on: "maybe" is neither`,
		"items:\n- count: 1\n\n- count: 13":      "f.yaml:4: items[1]: unlucky",
		"items:\n- count: 1\n-\n":                "items[1]: this item is empty",
		"items: [word]":                          "f.yaml:1: items[0]: expected fields",
		"name: [a, b]":                           "f.yaml:1: name: expected one value",
		"name: a\nName: b":                       "f.yaml:2: name: this field is given twice",
		"name: a\nname: b":                       `f.yaml:2: mapping key "name" already defined`,
		"name: *.created":                        "f.yaml:1: name: *.created names no anchor: put quotes",
		"items:\n\t- count: 1":                   "f.yaml:2: this line has a tab",
		"name:\u00a0a":                           "f.yaml:1: this line has a tab or a no-break space",
		"name: a\n---\nname: b":                  "f.yaml:3: a second document",
		"order: key\nname: \"open":               "f.yaml:2: ",
		"order: key\nname: caf\xe9":              "f.yaml:2: this line is not UTF-8",
		"labels: &l {<<: *l}":                    "f.yaml:1: labels: merges are nested deeper",
		"name: " + strings.Repeat("x", MaxBytes): "larger than the limit",
		"name: " + strings.Repeat("[", 10_000):   "f.yaml:1: nested deeper than the limit",
	} {
		if _, _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %.200v, want %q", text, err, want)
		}
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	text := "- &a [" + strings.Repeat("x,", 199) + "x]\n"
	text = "- &b\n  " + text + strings.Repeat("  - *a\n", 200) + strings.Repeat("- *b\n", 200)
	var cube [][][]string
	if _, err := Decode("f.yaml", strings.NewReader(text), &cube); err == nil || !strings.Contains(err.Error(), "expands to more") {
		t.Errorf("got %v", err)
	}
}

func TestLaterErrorsFindTheirLine(t *testing.T) {
	_, file, err := read(clean)
	if err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string]error{
		"f.yaml:10: items[1].on: x":                      file.At("items[1].on", errors.New("x")),
		"f.yaml:5: items[0].on: x":                       file.At("items[0].on", errors.New("x")),
		"f.yaml:7: items[0].count: invalid: count is 10": file.Within("items[0]", errors.New("invalid: count is 10")),
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(clean)
	f.Add("? a\n: !!str |\n  b\n")
	f.Fuzz(func(t *testing.T, text string) {
		if _, _, err := read(text); err != nil && !strings.HasPrefix(err.Error(), "f.yaml") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
