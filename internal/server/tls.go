package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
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

// config is nil if TLS is not in use.
func (t *TLSSettings) config(logger *slog.Logger) (*tls.Config, error) {
	if t.Cert == "" && t.Key == "" && len(t.Doors) == 0 {
		return nil, nil
	}
	if t.Cert == "" || t.Key == "" {
		return nil, errors.New("TLS needs both a certificate (--tls-cert) and its key (--tls-key)")
	}
	var current atomic.Pointer[tls.Certificate]
	read := func() error {
		certificate, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return fmt.Errorf("read the TLS certificate %s and key %s: %w", t.Cert, t.Key, err)
		}
		current.Store(&certificate)
		return nil
	}
	reread := rate.Sometimes{Interval: certificateReadInterval}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			reread.Do(func() {
				// A renewal replaces two files, so they may not match for a moment.
				if err := read(); err != nil {
					logger.Warn("keeping the previous TLS certificate", "error", err)
				}
			})
			return current.Load(), nil
		},
	}, read()
}
