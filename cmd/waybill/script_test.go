package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"waybill/internal/server"
)

// patience bounds a wait for something that must happen. No test depends on its being short.
const patience = 2 * time.Minute

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"waybill": main}) }

// TestScripts runs testdata/script, in which each command is the real program in a process of its own.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, scriptEnvironment()...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": scriptServe, "capture": scriptCapture, "bytes": scriptBytes, "eventually": scriptEventually,
			"meanwhile": scriptMeanwhile, "late": scriptLate,
		},
	})
}

// scriptEnvironment puts every door on a free port, and aims commands at no server until one is started.
func scriptEnvironment() []string {
	vars := []string{"TZ=UTC", "GORACE=atexit_sleep_ms=0", "WAYBILL_SERVER=unset://"}
	for door, address := range server.LocalSettings("").Listen {
		vars = append(vars, server.Variable(door)+"="+address)
	}
	return vars
}

// serverProcess is a running "waybill serve".
type serverProcess struct {
	cmd     *exec.Cmd
	address string
	amqp    string
}

func startServer(dir string, env []string, args ...string) (*serverProcess, error) {
	cmd := exec.Command("waybill", append([]string{"serve", "--json", "--log-level=error"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &serverProcess{cmd: cmd}
	var ready struct{ Listen map[string]string }
	if err := json.NewDecoder(bufio.NewReader(stdout)).Decode(&ready); err != nil {
		return nil, fmt.Errorf("the server did not start: %w, %w", err, p.stop(syscall.SIGKILL))
	}
	p.address, p.amqp = ready.Listen["http"], ready.Listen["amqp"]
	return p, nil
}

func (p *serverProcess) stop(signal syscall.Signal) error {
	if err := p.cmd.Process.Signal(signal); err != nil {
		return err
	}
	return p.cmd.Wait()
}

// serve [FLAG...] starts a server, and sets $ADDRESS, $AMQP_ADDRESS and $WAYBILL_SERVER. It must end well on SIGTERM.
func scriptServe(ts *testscript.TestScript, _ bool, args []string) {
	env := append(scriptEnvironment(), server.AdminSecretVariable+"="+ts.Getenv(server.AdminSecretVariable), "APP_SECRET="+ts.Getenv("APP_SECRET"))
	p, err := startServer(ts.MkAbs("."), env, args...)
	ts.Check(err)
	ts.Defer(func() { ts.Check(p.stop(syscall.SIGTERM)) })
	ts.Setenv("ADDRESS", p.address)
	ts.Setenv("AMQP_ADDRESS", p.amqp)
	ts.Setenv("WAYBILL_SERVER", "http://"+p.address)
}

// capture NAME REGEXP sets a variable to the first group that matches in the last standard output.
func scriptCapture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match for %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// bytes FILE TEXT writes a file from text with Go's escapes.
func scriptBytes(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
}

// eventually REGEXP COMMAND... repeats a command until its standard output matches.
func scriptEventually(ts *testscript.TestScript, _ bool, args []string) {
	want := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		ts.Check(ts.Exec(args[1], args[2:]...))
		if want.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("no match for %s", args[0])
}
