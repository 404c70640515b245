package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"waybill/internal/store"
)

// version is set in a release, with -ldflags "-X main.version=...".
var version string

func programVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func newVersionCommand() *cobra.Command {
	return local(&cobra.Command{Use: "version", Short: "Print the program's version"}, func(cmd *cobra.Command, _ []string) error {
		out, platform := newOutput(cmd), runtime.GOOS+"/"+runtime.GOARCH
		facts := map[string]any{"version": programVersion(), "go": runtime.Version(), "platform": platform, "store_format": store.FormatVersion}
		return out.show(facts, func() {
			out.linef("waybill %s (%s, %s, store format %d)", programVersion(), runtime.Version(), platform, store.FormatVersion)
		})
	})
}
