package alert

import (
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// raisedKinds finds, in the source of every check, the constants that it gives as an alert's kind.
func raisedKinds(t *testing.T) []string {
	var source strings.Builder
	tree := os.DirFS("../..")
	err := fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(tree, path)
		if strings.HasPrefix(path, "observe/alert/") || strings.Contains(string(text), "alert.Condition") {
			source.Write(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	values, kinds := map[string]string{}, map[string]bool{}
	for _, match := range regexp.MustCompile(`(\w+) += "(\w+)"`).FindAllStringSubmatch(source.String(), -1) {
		values[match[1]] = match[2]
	}
	for _, match := range regexp.MustCompile(`(?:Alert\{\s*Kind: +|raise\(|alertOn\(s, )([A-Z]\w*),`).FindAllStringSubmatch(source.String(), -1) {
		kinds[values[match[1]]] = true
	}
	return slices.Sorted(maps.Keys(kinds))
}

func TestTheRunbookHasARowAndAnEntryForEachKind(t *testing.T) {
	page, err := os.ReadFile("../../../docs/runbook.md")
	if err != nil {
		t.Fatal(err)
	}
	kinds := raisedKinds(t)
	for what, pattern := range map[string]string{"rows": "(?m)^\\| \\[`(\\w+)`\\]", "entries": `(?m)^### ([a-z_]+)$`} {
		var listed []string
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(page, -1) {
			listed = append(listed, string(match[1]))
		}
		if slices.Sort(listed); !slices.Equal(listed, kinds) {
			t.Errorf("the runbook's %s are\n%q, and the kinds\n%q", what, listed, kinds)
		}
	}
}
