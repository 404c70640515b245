package rabbitapi

import (
	"regexp"
	"slices"
	"testing"

	"waybill/internal/access/auth"
)

func TestGlobsMatchWhatTheirExpressionDoes(t *testing.T) {
	names := []string{"a", "b", "ab", "ba", "a.b", "a.", "axb", "a*", "orders", "order", "xorders.eu", "orders.eu", "é"}
	for _, expression := range []string{".*", "^$", "^.*$", "a", "^a", "a$", `^a\.`, `^a\*$`, "^a.b$", "^(a|b)$", "^orders?$", `^a$|orders\..+`, "^[ab].*", "^.$"} {
		globs := must(globsOf(expression))
		original, back := regexp.MustCompile(expression), regexp.MustCompile(expressionOf(globs))
		for _, name := range names {
			matched := slices.ContainsFunc(globs, func(glob string) bool { return auth.Match(glob, name) })
			if matched != original.MatchString(name) || matched != back.MatchString(name) {
				t.Errorf("%s, as %q and then %s, differs on %q", expression, globs, back, name)
			}
		}
	}
	for _, expression := range []string{"a+", `\d*`, "[^a]", "(?i)ab", "^(?!a)", "a^b", "(", "[a-z][a-z]"} {
		if globs, err := globsOf(expression); err == nil {
			t.Errorf("%s was taken as %q", expression, globs)
		}
	}
}
