package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ReleasedCommit is the latest release. It writes storage format 1.
const ReleasedCommit = "13bd0c9"

// Release is an earlier commit of Waybill, built.
type Release struct {
	// Dir holds its source, and Program is its waybill.
	Dir, Program string
}

// BuildRelease takes a commit from the repository's history. It keeps the source under ToolsDir,
// because Go reuses what it has compiled only at the same path.
func BuildRelease(commit string) (Release, error) {
	root, err := RepoRoot()
	if err != nil {
		return Release{}, err
	}
	dir := filepath.Join(ToolsDir(), "releases", commit)
	held, err := lock(dir + ".lock")
	if err != nil {
		return Release{}, err
	}
	defer held.Close()

	archive := dir + ".tar"
	defer os.Remove(archive)
	if _, err := output(exec.Command("git", "-C", root, "archive", "--output", archive, commit)); err != nil {
		return Release{}, fmt.Errorf("cannot read the release %s from git: use a clone with the whole history, or run \"git fetch --unshallow\": %w", commit, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Release{}, err
	}
	if _, err := output(exec.Command("tar", "-xf", archive, "-C", dir)); err != nil {
		return Release{}, err
	}
	release := Release{Dir: dir, Program: filepath.Join(dir, "bin", "waybill")}
	return release, Build(dir, "./cmd/waybill", release.Program)
}

// Build compiles a package or a file against the module in dir.
func Build(dir, source, program string) error {
	_, err := goCommand(dir, "build", "-buildvcs=false", "-o", program, source)
	return err
}
