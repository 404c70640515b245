// Package sdk tests the Python and TypeScript clients, and lets the benchmarks run them from the checkout.
package sdk

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"waybill/interop/harness"
)

// PythonEnv is the environment in which Python finds the client, and writes nothing into the checkout.
func PythonEnv() ([]string, error) {
	root, err := harness.RepoRoot()
	return append(os.Environ(), "PYTHONPATH="+filepath.Join(root, "sdk", "python"), "PYTHONDONTWRITEBYTECODE=1"), err
}

// NodeProject compiles the client into dir/node_modules and links the given modules there, so that a
// script in dir can import them. A module is a path under the tools' directory.
func NodeProject(ctx context.Context, dir string, modules ...string) error {
	root, err := harness.RepoRoot()
	if err != nil {
		return err
	}
	tools, err := harness.Tool("sdk", "node", "node_modules")
	if err != nil {
		return err
	}
	source, installed := filepath.Join(root, "sdk", "typescript"), filepath.Join(dir, "node_modules", "waybill-client")
	tsc := exec.CommandContext(ctx, filepath.Join(tools, ".bin", "tsc"), "--project", source,
		"--typeRoots", filepath.Join(tools, "@types"), "--outDir", filepath.Join(installed, "dist"))
	if out, err := tsc.CombinedOutput(); err != nil {
		return fmt.Errorf("tsc: %w\n%s", err, out)
	}
	for _, module := range modules {
		path, err := harness.Tool(module)
		if err != nil {
			return err
		}
		if err := os.Symlink(path, filepath.Join(dir, "node_modules", filepath.Base(path))); err != nil {
			return err
		}
	}
	return CopyInto(installed, filepath.Join(source, "package.json"))
}

// CopyInto copies a file into a directory. Node looks for modules from where a script really is, so a link will not do.
func CopyInto(dir, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, filepath.Base(file)), text, 0o600)
}
