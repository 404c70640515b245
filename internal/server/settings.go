package server

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/cluster"
	"waybill/internal/door/amqp"
	"waybill/internal/store/archive"
	"waybill/internal/text/units"
	"waybill/internal/text/yamlfile"
)

// Off, as an address, closes a door.
const Off = "off"

// DefaultData is the data directory when neither a directory nor a store is named.
const DefaultData = "./waybill-data"

// Settings is the settings file. Get one from DefaultSettings, LocalSettings or LoadSettings.
type Settings struct {
	// Data is the embedded store's directory, and Store a database's URL. At most one is set.
	Data  string `yaml:"data"`
	Store string `yaml:"store"`
	// Archive is the s3:// URL of the object storage, if there is any.
	Archive string `yaml:"archive"`
	// PreviousArchive lets a store that uses that archive change to Archive. Being a URL, it allows no later change.
	PreviousArchive string `yaml:"previous_archive"`
	// Listen holds each door's address, or Off, by the door's name.
	Listen map[string]string `yaml:"listen"`
	// Advertise is the host by which clients and other nodes reach this one.
	Advertise string         `yaml:"advertise"`
	TLS       TLSSettings    `yaml:"tls"`
	Users     []UserSettings `yaml:"users"`
	Log       LogSettings    `yaml:"log"`

	Encryption       EncryptionSettings `yaml:"encryption"`
	SlowFailedLogins bool               `yaml:"slow_failed_logins"`

	Backup BackupSettings `yaml:"backup"`
	// NoOutbound keeps the server from changing or sending to any other system, so that a restored copy is safe to try.
	NoOutbound bool `yaml:"no_outbound"`

	AMQP    AMQPSettings    `yaml:"amqp"`
	Kafka   KafkaSettings   `yaml:"kafka"`
	Push    PushSettings    `yaml:"push"`
	AWS     AWSSettings     `yaml:"aws"`
	Alerts  AlertSettings   `yaml:"alerts"`
	Cluster ClusterSettings `yaml:"cluster"`

	// Memory is what the process aims to stay under. Window, CacheSize and WriteBuffer are upper
	// bounds on parts that have a share of it.
	Memory      units.Size `yaml:"memory"`
	Window      int        `yaml:"window"`
	CacheSize   units.Size `yaml:"cache_size"`
	WriteBuffer units.Size `yaml:"write_buffer"`
	// DiskReserve is the free space below which publishes are refused.
	DiskReserve units.Size `yaml:"disk_reserve"`
	// MaxHTTPConnections bounds each door that speaks HTTP.
	MaxHTTPConnections int           `yaml:"max_http_connections"`
	ShutdownTimeout    time.Duration `yaml:"shutdown_timeout"`

	// AdminSecret, if set, adds the user "admin", who may do anything in every namespace.
	AdminSecret string
	// ArchiveAccess may say how to reach the archive, in place of the AWS_ variables.
	ArchiveAccess archive.Options
	// Logger, if set, is used in place of the one that Log describes.
	Logger *slog.Logger
	// Clock, if set, is the wall clock of deadlines, ages and retention.
	Clock func() time.Time
	// TraceByEnvironment has the server send traces if the OTEL_ variables ask for them.
	TraceByEnvironment bool
	// Version is the program's.
	Version string

	// file is nil unless the settings were read from one.
	file *yamlfile.File
}

// DefaultSettings are those of a server with no flags and no file.
func DefaultSettings() *Settings {
	s := &Settings{
		Listen:             map[string]string{},
		AMQP:               AMQPSettings{MaxConnections: amqp.DefaultMaxConnections, Heartbeat: amqp.DefaultHeartbeat},
		Kafka:              defaultKafkaSettings(),
		Cluster:            ClusterSettings{Lease: cluster.DefaultLease},
		Memory:             memoryWithin(cgroupLimit(os.DirFS("/"))),
		DiskReserve:        512 * units.MiB,
		MaxHTTPConnections: 10_000,
		SlowFailedLogins:   true,
		ShutdownTimeout:    10 * time.Second,
		Version:            "unknown",
	}
	for _, d := range doors {
		s.Listen[d.name] = d.defaultAddress
	}
	return s
}

// LocalSettings are for a server inside another program: the usual doors on free loopback ports, and no log.
func LocalSettings(dataDir string) *Settings {
	s := DefaultSettings()
	s.Data, s.Logger = dataDir, slog.New(slog.DiscardHandler)
	for name, address := range s.Listen {
		if address != Off {
			s.Listen[name] = "127.0.0.1:0"
		}
	}
	return s
}

// read overrides s with a settings file. Paths in it start from its directory.
func (s *Settings) read(path string) (err error) {
	if s.file, err = yamlfile.Read(path, s); err != nil {
		return err
	}
	paths := []*string{&s.Data, &s.TLS.Cert, &s.TLS.Key}
	for i := range s.Users {
		paths = append(paths, &s.Users[i].SecretFile)
	}
	for _, p := range append(paths, s.Encryption.paths()...) {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return s.check()
}

func (s *Settings) check() error {
	for _, name := range slices.Sorted(maps.Keys(s.Listen)) {
		if err := checkDoorName(name); err != nil {
			return s.file.At("listen."+name, err)
		}
		if _, err := listenAddress(s.Listen[name]); err != nil {
			return s.file.At("listen."+name, err)
		}
	}
	if _, _, err := archive.ParseURL(s.Archive); err != nil && s.Archive != "" {
		return s.file.At("archive", err)
	}
	if _, _, err := archive.ParseURL(s.PreviousArchive); err != nil && s.PreviousArchive != "" {
		return s.file.At("previous_archive", err)
	}
	for _, rule := range []struct {
		field   string
		broken  bool
		message string
	}{
		{"store", s.Data != "" && s.Store != "", "give a data directory or a store, not both"},
		{"memory", s.Memory < minMemory, "must be at least " + minMemory.String()},
		{"window", s.Window < 0, "must not be negative"},
		{"max_http_connections", s.MaxHTTPConnections < 1, "must be at least 1"},
		{"shutdown_timeout", s.ShutdownTimeout < time.Second, "must be at least 1s"},
	} {
		if rule.broken {
			return s.file.At(rule.field, errors.New(rule.message))
		}
	}
	return nil
}

func checkDoorName(name string) error {
	names := lists.Map(doors, func(d doorInfo) string { return d.name })
	if !slices.Contains(names, name) {
		return fmt.Errorf("unknown door %q: use one of %s", name, strings.Join(names, ", "))
	}
	return nil
}
