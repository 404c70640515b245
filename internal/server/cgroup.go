package server

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"waybill/internal/text/units"
)

// cgroupLimit is the lowest memory limit of this process's control group and those above it.
// With none it is the largest size. root is the root of the file system.
func cgroupLimit(root fs.FS) units.Size {
	lowest := units.Size(math.MaxInt64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // Only Linux has it.
	for line := range strings.Lines(string(groups)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes" // version 1
		} else if controllers != "" {
			continue
		}
		// A container may be told its group's full path and have only that group mounted, as the top.
		for group = path.Join("/", group); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				lowest = min(lowest, units.Size(limit))
			}
			if group == "/" {
				break
			}
		}
	}
	return lowest
}
