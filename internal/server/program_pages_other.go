//go:build !linux

package server

// ReleaseProgramPages does something only on Linux.
func ReleaseProgramPages() {}
