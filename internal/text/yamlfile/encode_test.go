package yamlfile

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestAnyTextIsReadBackAsItWasEncoded(t *testing.T) {
	pieces := []string{
		"a", "Z", "0", "7d", "1e3", " ", "  ", "\t", "\n", "\r\n", "\x00", "\a", "\x1b", "\x7f", "\u0085", "\u00a0", "\u2028", "\ufeff", "é", "😀", "\U000e0001",
		":", ": ", "#", " #", "-", "- ", "---", "...", "?", "*", "&", "!", "|", ">", "%", "@", "`", "'", `"`, `\`, "{", "}", "[", "]", ",",
		"$", "${X}", "~", "null", "No", "<<", "=", "/", ".", "_",
	}
	const seed = 22
	random := rand.New(rand.NewPCG(seed, 0))
	text := func() (s string) {
		for range random.IntN(5) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	type item struct {
		Text    string            `json:"text"`
		Pointer *string           `json:"pointer"`
		List    []string          `json:"list"`
		Map     map[string]string `json:"map"`
		Empty   *struct{}         `json:"empty"`
	}
	type document struct {
		Items []item `json:"items"`
	}
	for range 3000 {
		want := document{[]item{{text(), new(text()), []string{text(), text()}, map[string]string{text(): text(), text(): text()}, &struct{}{}}}}
		file := Encode(want)
		var got document
		if _, err := Decode("file", bytes.NewReader(file), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("with seed %d, read %#v (%v) from\n%s", seed, got, err, file)
		}
	}
}
