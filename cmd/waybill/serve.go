package main

import (
	"errors"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"waybill/internal/base/wait"
	"waybill/internal/server"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or Ctrl-C. SIGHUP reloads the users and the TLS certificate.

Each flag is also a variable: --tls-cert is WAYBILL_TLS_CERT. A flag wins over its variable, and
both win over the settings file. With no users, the server listens on loopback only;
` + server.AdminSecretVariable + ` makes a first one, named ` + server.AdminName + `.`,
		Example: `  waybill serve
  waybill serve --data /var/lib/waybill --config /etc/waybill.yaml --http 0.0.0.0:7420`,
	}
	loadSettings := addSettingsFlags(cmd)
	return local(cmd, func(cmd *cobra.Command, _ []string) error {
		// A signal that comes during a long start waits here, and does not end the program.
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		settings, err := loadSettings()
		if err != nil {
			return err
		}
		settings.LimitMemory()
		s, err := server.Start(cmd.Context(), settings)
		if err != nil {
			return withSalvageAdvice(settings, err)
		}
		server.ReleaseProgramPages()
		// Nothing waits for this goroutine, so a file that blocks its reader cannot hold up a stop.
		go func() {
			for range hangups {
				s.Reload(loadSettings)
			}
		}()
		if err := announce(newOutput(cmd), s); err != nil {
			return errors.Join(err, s.Close())
		}
		if !wait.For(cmd.Context(), s.Done()) {
			s.Logger.Info("stopping")
		}
		return withSalvageAdvice(settings, s.Close())
	})
}

// addSettingsFlags gives cmd --config and the server's flags: those named, or else all. The
// function it returns layers them over the variables and the settings file.
func addSettingsFlags(cmd *cobra.Command, only ...string) func() (*server.Settings, error) {
	cmd.Flags().String("config", "", "YAML settings `file`")
	var names []string
	for _, flag := range server.Flags() {
		if len(only) > 0 && !slices.Contains(only, flag.Name) {
			continue
		}
		if names = append(names, flag.Name); flag.IsSwitch() {
			cmd.Flags().Bool(flag.Name, false, flag.Usage)
		} else {
			cmd.Flags().String(flag.Name, "", flag.Usage)
		}
	}
	return func() (*server.Settings, error) {
		given := map[string]string{}
		for _, name := range names {
			if flag := cmd.Flags().Lookup(name); flag.Changed {
				given[name] = flag.Value.String()
			}
		}
		settings, err := server.LoadSettings(flagOrVariable(cmd, "config"), given)
		if err != nil {
			return nil, err
		}
		settings.Version = programVersion()
		return settings, nil
	}
}

// announce is the sign, for scripts too, that the doors are open.
func announce(out *output, s *server.Server) error {
	addresses := s.Addrs()
	return out.show(map[string]any{"version": s.Settings.Version, "listen": addresses}, func() {
		out.linef("Waybill %s is ready", s.Settings.Version)
		doors := out.table()
		for _, name := range slices.Sorted(maps.Keys(addresses)) {
			address := addresses[name]
			if s.Settings.TLS.Covers(name) {
				address += " (TLS)"
			}
			doors.row("  "+name, address)
		}
		doors.field("  dashboard", s.URL())
	})
}
