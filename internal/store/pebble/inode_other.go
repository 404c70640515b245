//go:build !unix

package pebble

import "io/fs"

func inodeOf(fs.FileInfo) uint64 { return 0 }
