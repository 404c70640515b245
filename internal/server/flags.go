package server

import (
	"errors"
	"fmt"
	"os"
	"strconv"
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

// IsSwitch reports whether it is given with no value.
func (f Flag) IsSwitch() bool { return !strings.Contains(f.Usage, "`") }

// Flags lists them all.
func Flags() []Flag {
	flags := []Flag{
		textFlag("data", "`directory` of the embedded store (default "+DefaultData+")", func(s *Settings) *string { return &s.Data }),
		textFlag("store", "postgres:// `URL` of a store to use in place of --data", func(s *Settings) *string { return &s.Store }),
		textFlag("archive", "s3://BUCKET/PREFIX `URL` of object storage, reached by the AWS_ variables", func(s *Settings) *string { return &s.Archive }),
		textFlag("previous-archive", "`URL` of the archive that the store is to leave for --archive", func(s *Settings) *string { return &s.PreviousArchive }),
		textFlag("cluster", "`address` for other nodes, with --store (default: a free port)", func(s *Settings) *string { return &s.Cluster.Listen }),
		textFlag("node-name", "`name` of this node, with --store (default: its HTTP address)", func(s *Settings) *string { return &s.Cluster.NodeName }),
		textFlag("advertise", "`host` by which clients and other nodes reach this one", func(s *Settings) *string { return &s.Advertise }),
		textFlag("tls-cert", "PEM `file` with the certificate chain; turns TLS on", func(s *Settings) *string { return &s.TLS.Cert }),
		textFlag("tls-key", "PEM `file` with the certificate's key", func(s *Settings) *string { return &s.TLS.Key }),
		textFlag("log-format", "`format` of the log: text (default) or json", func(s *Settings) *string { return &s.Log.Format }),
		{"no-outbound", "make no pushes, read no sources, and send no alerts, traces or archive writes", func(s *Settings, value string) (err error) {
			if s.NoOutbound, err = strconv.ParseBool(value); err != nil {
				return errors.New("write true or false")
			}
			return nil
		}},
		{"log-level", "lowest `level` logged: debug, info (default), warn or error", func(s *Settings, level string) error {
			return s.Log.Level.UnmarshalText([]byte(level))
		}},
	}
	for _, d := range doors {
		usage := fmt.Sprintf("`address` for %s, or %s (default %s)", d.serves, Off, d.defaultAddress)
		flags = append(flags, Flag{d.name, usage, func(s *Settings, address string) error {
			s.Listen[d.name] = address
			_, err := listenAddress(address)
			return err
		}})
	}
	return flags
}

func textFlag(name, usage string, field func(*Settings) *string) Flag {
	return Flag{name, usage, func(s *Settings, value string) error {
		*field(s) = value
		return nil
	}}
}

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
	s.Encryption.readVariables()
	s.TraceByEnvironment = true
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
	for _, flag := range Flags() {
		if source, value := lookup(flag.Name); value != "" {
			if err := flag.Set(s, value); err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
		}
	}
	return nil
}
