package server

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// AdminSecretVariable makes a first admin. It has no flag, because others can read a command line.
const AdminSecretVariable = "WAYBILL_ADMIN_SECRET"

// Flag is a setting that a flag or a variable can give.
type Flag struct {
	Name string
	// Usage names the value's kind in backquotes.
	Usage string
	Set   func(s *Settings, value string) error
}

func init() {
	addTextFlag("data", "`directory` of the embedded store (default "+DefaultData+")", func(s *Settings) *string { return &s.Data })
	addTextFlag("store", "postgres:// `URL` of a store to use in place of --data", func(s *Settings) *string { return &s.Store })
	addTextFlag("advertise", "`host` by which clients and other nodes reach this one", func(s *Settings) *string { return &s.Advertise })
	addTextFlag("tls-cert", "PEM `file` with the certificate chain; turns TLS on", func(s *Settings) *string { return &s.TLS.Cert })
	addTextFlag("tls-key", "PEM `file` with the certificate's key", func(s *Settings) *string { return &s.TLS.Key })
	addTextFlag("log-format", "`format` of the log: text (default) or json", func(s *Settings) *string { return &s.Log.Format })
	addFlag(Flag{"log-level", "lowest `level` logged: debug, info (default), warn or error", func(s *Settings, level string) error {
		return s.Log.Level.UnmarshalText([]byte(level))
	}})
}

func addTextFlag(name, usage string, field func(*Settings) *string) {
	addFlag(Flag{name, usage, func(s *Settings, value string) error {
		*field(s) = value
		return nil
	}})
}

// Flags lists them all.
func Flags() []Flag { return slices.Clone(flags) }

// Variable is the name of the variable that stands in for a flag.
func Variable(flag string) string {
	return "WAYBILL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// LoadSettings layers, each over the one before: the defaults, a package's default addresses, the
// settings file if one is named, the variables, and the flags that were given. An empty value
// counts as not given.
func LoadSettings(path string, given map[string]string) (*Settings, error) {
	s := DefaultSettings()
	if err := s.override(packagedAddress); err != nil {
		return nil, err
	}
	if path != "" {
		if err := s.read(path); err != nil {
			return nil, err
		}
	}
	s.AdminSecret = os.Getenv(AdminSecretVariable)
	if err := s.override(func(flag string) (string, string) { return Variable(flag), os.Getenv(Variable(flag)) }); err != nil {
		return nil, err
	}
	return s, s.override(func(flag string) (string, string) { return "--" + flag, given[flag] })
}

// packagedAddress looks up the default that a package, such as the container image, gives a door.
// Emptying the door's own variable cancels it, which is how an image is kept on loopback.
func packagedAddress(flag string) (source, value string) {
	if _, set := os.LookupEnv(Variable(flag)); set || checkDoorName(flag) != nil {
		return "", ""
	}
	source = Variable("default-" + flag)
	return source, os.Getenv(source)
}

func (s *Settings) override(lookup func(flag string) (source, value string)) error {
	// A directory and a store are one choice, so either replaces both of a lower layer.
	dataSource, data := lookup("data")
	storeSource, store := lookup("store")
	if data != "" && store != "" {
		return fmt.Errorf("give %s or %s, not both", dataSource, storeSource)
	} else if data != "" || store != "" {
		s.Data, s.Store = "", ""
	}
	for _, flag := range flags {
		if source, value := lookup(flag.Name); value != "" {
			if err := flag.Set(s, value); err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
		}
	}
	return nil
}
