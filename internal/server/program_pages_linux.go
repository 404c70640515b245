package server

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// ReleaseProgramPages unmaps the clean pages of the program's file, and is called once, after the start.
//
// Hundreds of packages' initialisers each run once, and the kernel maps the neighbours of every page
// that they touch. That leaves nearly the whole file counted as resident, with its clients for S3, Kafka
// and PostgreSQL, whether or not they are ever used. The pages stay in the kernel's cache, and those
// that the server does use come back with a minor fault.
func ReleaseProgramPages() {
	// Where any of this fails, the pages merely stay.
	program, err := os.Executable()
	if err != nil {
		return
	}
	smaps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range cleanMappings(string(smaps), program) {
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, m.start, m.end-m.start, syscall.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings lists the read-only mappings of a file that hold only what the file does. One that was
// relocated before it became read-only, or that has a debugger's breakpoints, would lose those changes.
func cleanMappings(smaps, path string) (clean []mapping) {
	var current mapping
	var isClean bool
	for line := range strings.Lines(smaps) {
		name, size, _ := strings.Cut(line, ":")
		switch name {
		case "Anonymous", "Swap":
			isClean = isClean && strings.TrimSpace(size) == "0 kB"
		case "VmFlags": // It ends a mapping's entry.
			if isClean {
				clean = append(clean, current)
			}
		default:
			var m mapping
			var access string
			if _, err := fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &access); err == nil {
				current, isClean = m, (access == "r-xp" || access == "r--p") && strings.HasSuffix(line, " "+path+"\n")
			}
		}
	}
	return clean
}
