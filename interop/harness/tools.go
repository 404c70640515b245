package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// ToolsDir is where the scripts of interop/install put outside programs.
func ToolsDir() string {
	if dir := os.Getenv("WAYBILL_TOOLS"); dir != "" {
		return dir
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "waybill-tools")
}

// Tool returns a path under ToolsDir, or an error that says how to install what is missing.
func Tool(elem ...string) (string, error) {
	path := filepath.Join(ToolsDir(), filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w: run the scripts in interop/install", err)
	}
	return path, nil
}

// RepoRoot is the directory of the module waybill.
func RepoRoot() (string, error) { return repoRoot() }

var repoRoot = sync.OnceValues(func() (string, error) {
	dir, err := goCommand("", "list", "-m", "-f", "{{.Dir}}", "waybill")
	return strings.TrimSpace(dir), err
})

// Binary is $WAYBILL_BIN, or else bin/waybill, which it builds on first use.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("WAYBILL_BIN"); path != "" {
		return filepath.Abs(path)
	}
	root, err := RepoRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "waybill")
	held, err := lock(path + ".lock")
	if err != nil {
		return "", err
	}
	defer held.Close()
	// Under the lock, the first of several test programs links it and the others find it up to date.
	return path, Build(root, "./cmd/waybill", path)
})

// lock holds the file until it is closed.
func lock(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return file, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
}

func goCommand(dir string, args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	return output(cmd)
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}
