package sdk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"waybill/interop/harness"
)

const patience = 90 * time.Second

var nodeDir string

// nodeProject is a directory whose scripts can import the client, Express and pg.
var nodeProject = sync.OnceValues(func() (string, error) {
	return nodeDir, errors.Join(
		NodeProject(context.Background(), nodeDir, "sdk/node/node_modules/express", "sdk/node/node_modules/pg"),
		CopyInto(nodeDir, "drivers/driver.mjs"), CopyInto(nodeDir, "drivers/keys.mjs"), CopyInto(nodeDir, "drivers/own.mjs"))
})

func TestMain(m *testing.M) {
	var err error
	if nodeDir, err = os.MkdirTemp("", "waybill-node-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(nodeDir)
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tool(t *testing.T, path string) string {
	t.Helper()
	full, err := harness.Tool("sdk", path)
	check(t, err)
	return full
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// A block is fenced code in a page of the docs, with the heading that it is under.
type block struct{ heading, language, text string }

var headingOrBlock = regexp.MustCompile("(?m)^#+ (.*)$|(?s:^```(\\w+)\n(.*?)^```)")

func blocksOf(t *testing.T, page string) (blocks []block) {
	text, err := os.ReadFile("../../docs/" + page)
	check(t, err)
	heading := ""
	for _, match := range headingOrBlock.FindAllStringSubmatch(string(text), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			blocks = append(blocks, block{heading, match[2], match[3]})
		}
	}
	return blocks
}

func firstBlock(t *testing.T, page, heading, language string) block {
	for _, b := range blocksOf(t, page) {
		if b.heading == heading && b.language == language {
			return b
		}
	}
	t.Fatalf("%s has no %s under %q", page, language, heading)
	return block{}
}

// fileName is what the comment on a block's first line calls it.
func (b block) fileName() string {
	line, _, _ := strings.Cut(b.text, "\n")
	return strings.TrimLeft(line, "#/ ")
}
