package sdk

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"waybill/client"
	"waybill/interop/harness"
)

const untilCtrlC = "# until Ctrl-C"

// The tutorial installs from a git URL. The client's own page says how to build a package and install that.
func TestTheTutorial(t *testing.T) {
	t.Parallel()
	for language, other := range map[string]string{"Python": "TypeScript", "TypeScript": "Python"} {
		for _, from := range []string{"git", "package"} {
			t.Run(language+"/"+from, func(t *testing.T) {
				t.Parallel()
				r := newReader(t)
				blocks := blocksOf(t, "tutorial.md")
				if from == "package" {
					r.install = firstBlock(t, strings.ToLower(language)+".md", "Building a package", "sh").text
				}
				for i, b := range blocks {
					switch {
					case strings.HasSuffix(b.heading, other), b.language == "text":
					case b.language != "sh":
						r.run("cat >"+b.fileName()+" <<'END'\n"+b.text+"END\n", "")
					case i+1 < len(blocks) && blocks[i+1].language == "text":
						r.run(b.text, blocks[i+1].text)
					default:
						r.run(b.text, "")
					}
				}
				if r.install != "" {
					t.Error("the tutorial has no install to replace")
				}
				api, err := client.New("http://"+r.address, client.Options{})
				check(t, err)
				defer api.Close()
				sub, err := api.Subscription(t.Context(), "tracking")
				check(t, err)
				if s := sub.Stats; s.Delivered != 10 || s.DeadLetteredTotal != 1 || s.Pending+s.DeadLettered != 0 {
					t.Errorf("at the end the subscription has %+v", s)
				}
			})
		}
	}
}

// A reader types the tutorial's commands, starting in a clone that holds only the clients.
type reader struct {
	*testing.T
	home, address string
	env           []string
	// install, if set, replaces the line that installs from git.
	install string
}

func newReader(t *testing.T) *reader {
	root, err := harness.RepoRoot()
	check(t, err)
	program, err := harness.Binary()
	check(t, err)
	r := &reader{T: t, home: t.TempDir(), address: harness.FreeAddr()}
	check(t, os.Symlink(program, filepath.Join(r.home, "waybill")))
	for _, v := range os.Environ() {
		if !strings.HasPrefix(v, "WAYBILL_") && !strings.HasPrefix(v, "PYTHON") && !strings.HasPrefix(v, "NODE_") {
			r.env = append(r.env, v)
		}
	}
	r.env = append(r.env, "PATH="+r.home+":"+os.Getenv("PATH"), "STATE="+filepath.Join(r.home, "state"),
		"PIP_NO_INDEX=1", "PIP_FIND_LINKS="+tool(t, "wheels"), "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_NO_CACHE_DIR=1",
		"npm_config_cache="+tool(t, "npm-cache"), "npm_config_prefer_offline=true",
		"npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false", "CHECKOUT="+root)
	check(t, os.WriteFile(filepath.Join(r.home, "state"), nil, 0o600))
	r.run(`mkdir clone
		(cd "$CHECKOUT" && git ls-files -z --cached --others --exclude-standard sdk package.json .gitignore | xargs -0 tar -c) | tar -x -C clone
		cd clone
		git init --quiet
		git add .
		git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit --quiet --message clients
	`, "")
	return r
}

var gitInstall = regexp.MustCompile(`(?m)^.*git\+file://.*\n`)

// run gives each block a shell of its own, with the variables and the directory that the one before left.
func (r *reader) run(commands, shown string) {
	r.Helper()
	if r.install != "" && gitInstall.MatchString(commands) {
		commands, r.install = gitInstall.ReplaceAllLiteralString(commands, r.install), ""
	}
	commands = strings.ReplaceAll(commands, "127.0.0.1:7420", r.address)
	lasting := strings.Contains(commands, untilCtrlC)
	script := commands + `{ export -p; printf 'cd %q\n' "$PWD"; } >"$STATE"`
	if lasting {
		script = "exec " + commands
	}
	cmd := exec.Command("bash", "-e", "-c", "source \"$STATE\"\n"+script)
	cmd.Dir, cmd.Env = r.home, r.env
	process, err := harness.StartProcess(cmd, filepath.Join(r.TempDir(), "log"))
	check(r.T, err)
	r.Cleanup(process.Kill)

	switch {
	case strings.HasPrefix(commands, "waybill serve"):
		check(r.T, process.AwaitLog(r.Context(), "is ready"))
		return
	case lasting:
		for line := range strings.Lines(shown) {
			check(r.T, process.AwaitLog(r.Context(), line))
		}
		process.Signal(syscall.SIGINT)
	}
	select {
	case <-process.Exited():
	case <-time.After(harness.StartTimeout):
		process.Kill()
	}
	if err := process.Wait(); err != nil {
		r.Fatalf("%s: %v\n%s", commands, err, process.Log())
	}
	if got := process.Log(); lasting && linesByKey(got) != linesByKey(shown) || !lasting && !shows(got, shown) {
		r.Fatalf("%s printed\n%s\nand the page shows\n%s", commands, got, shown)
	}
}

// linesByKey puts a worker's lines in an order that depends only on the order within each key.
func linesByKey(text string) string {
	lines := slices.Collect(strings.Lines(text))
	key := func(line string) string { first, _, _ := strings.Cut(line, " "); return first }
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(key(a), key(b)) })
	return strings.Join(lines, "")
}

// shows reports whether the output has the page's words in order. In the page, ... stands for anything.
func shows(output, shown string) bool {
	rest := strings.Join(strings.Fields(output), " ")
	for part := range strings.SplitSeq(strings.Join(strings.Fields(shown), " "), "...") {
		var found bool
		if _, rest, found = strings.Cut(rest, strings.TrimSpace(part)); !found {
			return false
		}
	}
	return true
}

func TestTheFirstExampleOfEachClientsPage(t *testing.T) {
	t.Parallel()
	env, err := PythonEnv()
	check(t, err)
	dir, err := nodeProject()
	check(t, err)
	for _, page := range []struct {
		name    string
		command []string
	}{
		{"python.md", []string{tool(t, "oldest-python/bin/python"), "-"}},
		{"typescript.md", []string{"node", "--input-type=module"}},
	} {
		server := harness.StartForTest(t, harness.Options{})
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		t.Cleanup(cancel)
		cmd := exec.CommandContext(ctx, page.command[0], page.command[1:]...)
		cmd.Dir, cmd.Env = dir, append(slices.Clone(env), "WAYBILL_SECRET=")
		cmd.Stdin = strings.NewReader(strings.ReplaceAll(blocksOf(t, page.name)[0].text, "127.0.0.1:7420", server.HTTP))
		if out, err := cmd.CombinedOutput(); err != nil || !shows(string(out), "parcel-7 ... left the depot") {
			t.Errorf("%s: %v\n%s", page.name, err, out)
		}
	}
}
