package route

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"waybill/internal/base/fuzztest"
	"waybill/internal/event"
)

// FuzzPattern holds a topic pattern to the regular expression that it stands for. Backtracking would take too long.
func FuzzPattern(f *testing.F) {
	f.Add("order.*.#", "order.paid")
	f.Add("#.#.a.#..*", "b.a.a..c")
	f.Add("12", "")
	f.Fuzz(func(t *testing.T, pattern, typ string) {
		const longest = 255
		if len(pattern) > longest || len(typ) > longest || !utf8.ValidString(pattern) || !utf8.ValidString(typ) {
			return
		}
		expression, dotted := "", ""
		for _, word := range words(pattern) {
			switch word {
			case "#":
				expression += `(?:[^.]*\.)*`
			case "*":
				expression += `[^.]*\.`
			default:
				expression += regexp.QuoteMeta(word) + `\.`
			}
		}
		if typ != "" {
			dotted = strings.Join(words(typ), ".") + "."
		}
		b, e := Binding{Pattern: pattern, Exact: true}, event.Event{Type: typ}
		want := regexp.MustCompile(`\A` + expression + `\z`).MatchString(dotted)
		fuzztest.InProportion(t, len(pattern), func() {
			if matches(Topic, b, e) != want {
				t.Errorf("pattern %q on type %q: want %v", pattern, typ, want)
			}
			if Hash.Check(b) == nil && !matches(Hash, b, e) {
				t.Errorf("the only binding of a hash topic, with the weight %q, got nothing", pattern)
			}
		})
	})
}
