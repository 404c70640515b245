package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// certificateReadInterval is how soon a renewed certificate is served.
var certificateReadInterval = 10 * time.Second

// TLSSettings names a PEM certificate chain and its key.
type TLSSettings struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// Doors lists the doors that use TLS; all, if empty.
	Doors []string `yaml:"doors"`
}

// Validate implements yamlfile.Validator.
func (t *TLSSettings) Validate() error {
	for _, name := range t.Doors {
		if err := checkDoorName(name); err != nil {
			return err
		}
	}
	return nil
}

// Covers reports whether a door speaks TLS.
func (t *TLSSettings) Covers(door string) bool {
	return t.Cert != "" && (len(t.Doors) == 0 || slices.Contains(t.Doors, door))
}

// certificate is the one that the doors present.
type certificate struct {
	logger *slog.Logger
	reread rate.Sometimes

	// mu keeps a routine reading of the old files from undoing a reload that names new ones.
	mu      sync.Mutex
	files   TLSSettings
	current atomic.Pointer[tls.Certificate]
}

// openCertificate gives nil if TLS is not in use.
func openCertificate(files TLSSettings, logger *slog.Logger) (*certificate, error) {
	if files.Cert == "" && files.Key == "" && len(files.Doors) == 0 {
		return nil, nil
	}
	c := &certificate{logger: logger, reread: rate.Sometimes{Interval: certificateReadInterval}}
	return c, c.load(files)
}

// load changes nothing if it fails.
func (c *certificate) load(files TLSSettings) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.loadLocked(files)
}

func (c *certificate) loadLocked(files TLSSettings) error {
	if files.Cert == "" || files.Key == "" {
		return errors.New("TLS needs both a certificate (--tls-cert) and its key (--tls-key)")
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return fmt.Errorf("read the TLS certificate %s and key %s: %w", files.Cert, files.Key, err)
	}
	c.files = files
	c.current.Store(&pair)
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.reread.Do(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// A renewal replaces two files, so they may not match for a moment.
		if err := c.loadLocked(c.files); err != nil {
			c.logger.Warn("keeping the previous TLS certificate", "error", err)
		}
	})
	return c.current.Load(), nil
}

func (c *certificate) protect(l net.Listener) net.Listener {
	return tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get})
}
