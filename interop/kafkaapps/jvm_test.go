package kafkaapps

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"waybill/interop/harness"
)

var quickJVM = []string{
	"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
}

// jvm is a Java program that can be started again and again.
type jvm struct {
	// Process is the current run.
	*harness.Process
	t *testing.T
	// dir is on the class path. It also takes the log, and the temporary files that a killed JVM leaves behind.
	dir       string
	classPath string
}

func newJVM(t *testing.T) *jvm {
	libs, err := harness.Tool("kafka-apps", "libs")
	check(t, err)
	j := &jvm{t: t, dir: t.TempDir()}
	j.classPath = filepath.Join(libs, "*") + string(os.PathListSeparator) + j.dir
	t.Cleanup(func() {
		if j.Process == nil {
			return
		}
		j.Kill()
		if t.Failed() {
			const tailBytes = 16 << 10
			log := j.Log()
			t.Logf("the end of the JVM's log:\n%s", log[max(0, len(log)-tailBytes):])
		}
	})
	return j
}

func (j *jvm) compile(source string) {
	j.t.Helper()
	javac := exec.CommandContext(j.t.Context(), "javac", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", j.classPath, "-d", j.dir, source)
	if out, err := javac.CombinedOutput(); err != nil {
		j.t.Fatalf("compile %s: %v\n%s", source, err, out)
	}
}

func (j *jvm) start(main string, args ...string) {
	j.t.Helper()
	cmd := exec.Command("java", slices.Concat(quickJVM, []string{"-Djava.io.tmpdir=" + j.dir, "-cp", j.classPath, main}, args)...)
	process, err := harness.StartProcess(cmd, filepath.Join(j.dir, "jvm.log"))
	check(j.t, err)
	j.Process = process
}

// await calls done until it returns nil. The program must keep running meanwhile.
func (j *jvm) await(what string, done func() error) {
	j.t.Helper()
	began := time.Now()
	for err := done(); err != nil; err = done() {
		if time.Since(began) > patience {
			j.t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		select {
		case <-j.Exited():
			j.t.Fatalf("the JVM ended (%v) while waiting for %s: %v", j.Wait(), what, err)
		case <-time.After(200 * time.Millisecond):
		}
	}
	j.t.Logf("waited %.1f s for %s", time.Since(began).Seconds(), what)
}
