package sdk

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	"waybill/interop/harness"
)

// The end of a stop's grace, and the checking of arguments, differ with the language.
func TestWhatIsParticularToOneClient(t *testing.T) {
	t.Parallel()
	env, err := PythonEnv()
	check(t, err)
	dir, err := nodeProject()
	check(t, err)
	env = append(env, "WAYBILL_SERVER="+harness.StartForTest(t, harness.Options{}).URL())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for program, script := range map[string]string{tool(t, "oldest-python/bin/python"): "drivers/own.py", "node": filepath.Join(dir, "own.mjs")} {
		cmd := exec.CommandContext(ctx, program, script)
		cmd.Env = env
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", script, err, out)
		}
	}
}
