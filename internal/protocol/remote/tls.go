package remote

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// MaxPEMBytes bounds the certificates and the key of a TLS together.
const MaxPEMBytes = 512 << 10

// TLS holds PEM text, and not file names: whoever may edit a namespace may not read the server's files.
type TLS struct {
	// CA replaces the system's roots.
	CA         string `json:"ca,omitempty"`
	Cert       string `json:"cert,omitempty"`
	Key        string `json:"key,omitempty"`
	ServerName string `json:"server_name,omitempty"`
}

// Config always verifies the server. A nil TLS gives the defaults.
func (t *TLS) Config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t == nil {
		return config, nil
	}
	if size := len(t.CA) + len(t.Cert) + len(t.Key); size > MaxPEMBytes {
		return nil, fmt.Errorf("tls has %d bytes, and the limit is %d", size, MaxPEMBytes)
	}
	config.ServerName = t.ServerName
	if t.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(t.CA)) {
			return nil, errors.New("tls.ca must be the text of PEM certificates, not a file's name")
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.X509KeyPair([]byte(t.Cert), []byte(t.Key))
		if err != nil {
			return nil, errors.New("tls.cert and tls.key must be the text of a PEM certificate and of its key, unencrypted")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, CheckText("tls.server_name", t.ServerName)
}

// validate refuses settings that the URL would leave unused, and the connection in the clear.
func (t *TLS) validate(encrypted bool) error {
	if t != nil && !encrypted {
		return errors.New("tls is set, and the URL is for a connection without it")
	}
	_, err := t.Config()
	return err
}

func (t *TLS) secrets() []Secret {
	if t == nil {
		return nil
	}
	return []Secret{{Field: "tls.key", Value: &t.Key, Scope: t.Cert}}
}
