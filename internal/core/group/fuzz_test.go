package group

import (
	"regexp"
	"testing"
)

// FuzzPattern checks that no text can break out of the anchors that are put round it.
func FuzzPattern(f *testing.F) {
	f.Add("orders-.*|bills", "bills")
	f.Add(`(?i)a{1,9}\Q)`, "A)")
	f.Fuzz(func(t *testing.T, text, name string) {
		compiled, err := compilePattern(text)
		if err != nil {
			return
		}
		plain := regexp.MustCompile(text)
		plain.Longest()
		at := plain.FindStringIndex(name)
		if whole := at != nil && at[0] == 0 && at[1] == len(name); compiled.MatchString(name) != whole {
			t.Errorf("%q on %q: want %v", text, name, whole)
		}
	})
}
