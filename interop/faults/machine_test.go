package faults_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"waybill/internal/store/archive/archivetest"
	"waybill/interop/harness"
	"waybill/interop/workload"
)

// machine runs one victim after another, on the same data and ports.
type machine struct {
	*harness.Process
	t           *testing.T
	dir         string
	doors       workload.Doors
	clockOffset time.Duration
	orders      io.Writer
	// archive is nil if there is none.
	archive *archivetest.Server
	cmd     *exec.Cmd
	lives   int
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, dir: t.TempDir(), doors: workload.Doors{HTTP: harness.FreeAddr(), AMQP: harness.FreeAddr(), Kafka: harness.FreeAddr(), SQS: harness.FreeAddr()}}
	t.Cleanup(func() {
		if m.Process == nil {
			return
		}
		if m.Kill(); t.Failed() {
			t.Logf("the last victim's log:\n%.6000s", reachedLine.ReplaceAllString(m.Log(), ""))
		}
	})
	return m
}

type object = map[string]any

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *machine) addresses() workload.Doors { return m.doors }

func (m *machine) data() string { return filepath.Join(m.dir, "data") }

func (m *machine) logName() string { return fmt.Sprintf("life-%03d.log", m.lives) }

// boot reports whether the victim lived to be ready.
func (m *machine) boot(p plan) bool {
	m.t.Helper()
	p.Data, p.ClockOffset = m.data(), m.clockOffset
	if m.archive != nil {
		p.Archive = m.archive.Access
	}
	p.Listen = map[string]string{"http": m.doors.HTTP, "amqp": m.doors.AMQP, "kafka": m.doors.Kafka, "sqs": m.doors.SQS}
	text, err := json.Marshal(p)
	must(m.t, err)
	program, err := os.Executable()
	must(m.t, err)
	cmd := exec.Command(program)
	// A life is too short for its garbage to matter.
	cmd.Dir, cmd.Env = m.dir, append(os.Environ(), planVariable+"="+string(text), "GOGC=400", "AWS_EC2_METADATA_DISABLED=true")
	if p.IsSingleThreaded {
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	}
	m.orders, err = cmd.StdinPipe()
	must(m.t, err)
	m.cmd, m.lives = cmd, m.lives+1
	log := filepath.Join(m.dir, m.logName())
	must(m.t, os.WriteFile(log, append(text, '\n'), 0o600))
	m.Process, err = harness.StartProcess(cmd, log)
	must(m.t, err)
	return m.AwaitLog(m.t.Context(), readyLine) == nil
}

// start boots a victim that nothing strikes, on the real disk.
func (m *machine) start() {
	m.t.Helper()
	if !m.boot(plan{Ending: killed, Verify: true}) {
		m.t.Fatal("the server does not start")
	}
}

func (m *machine) tell(o order) {
	_ = json.NewEncoder(m.orders).Encode(o) // One that has died already is found out by awaitEnd.
}

var (
	crashed       = regexp.MustCompile(`(?m)^(panic|fatal error):|DATA RACE|after recovery:|is corrupt|is damaged`)
	struck        = regexp.MustCompile(struckLine)
	namedTheFault = regexp.MustCompile(`victim: ended: .*input/output error`)
)

// awaitEnd fails unless the life ends as it was meant to.
func (m *machine) awaitEnd(want *regexp.Regexp) {
	m.t.Helper()
	select {
	case <-m.Exited():
	case <-time.After(workload.Patience):
		m.t.Fatal("the victim lives on")
	}
	if log := m.Log(); crashed.MatchString(log) || (want != nil && !want.MatchString(log)) {
		m.t.Fatalf("the victim did not end with %v", want)
	}
}
