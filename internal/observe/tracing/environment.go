package tracing

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	otlpPrefix      = "OTEL_EXPORTER_OTLP_"
	defaultEndpoint = "http://localhost:4318"
	defaultTimeout  = 10 * time.Second
)

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpSetting prefers the variable for traces to that for all signals, and says which it read.
func otlpSetting(suffix string) (name, value string) {
	if name = otlpPrefix + "TRACES_" + suffix; variable(name) == "" {
		name = otlpPrefix + suffix
	}
	return name, variable(name)
}

// wantsTraces departs from the standard in one way: with no variable set, nothing is sent to localhost.
func wantsTraces() (bool, error) {
	exporters := strings.ToLower(variable("OTEL_TRACES_EXPORTER"))
	_, endpoint := otlpSetting("ENDPOINT")
	switch {
	case strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true"), exporters == "none":
		return false, nil
	case exporters == "":
		return endpoint != "", nil
	case slices.Contains(strings.Split(strings.ReplaceAll(exporters, " ", ""), ","), "otlp"):
		return true, nil
	}
	return false, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and only otlp is supported", exporters)
}

// collectorFromEnvironment never quotes an endpoint or a header, since either may hold a secret.
func collectorFromEnvironment(logger *slog.Logger) (*collector, error) {
	if name, protocol := otlpSetting("PROTOCOL"); protocol != "" && !strings.EqualFold(protocol, "http/protobuf") {
		return nil, fmt.Errorf("%s is %q, and only http/protobuf is supported", name, protocol)
	}
	name, compression := otlpSetting("COMPRESSION")
	if compression = strings.ToLower(compression); compression != "" && compression != "none" && compression != "gzip" {
		return nil, fmt.Errorf("%s is %q: use gzip or none", name, compression)
	}
	endpoint, endpointErr := readEndpoint()
	header, headerErr := readHeaders()
	timeout, timeoutErr := readTimeout()
	trust, trustErr := readTLS()
	if err := cmp.Or(endpointErr, headerErr, timeoutErr, trustErr); err != nil {
		return nil, err
	}
	return newCollector(endpoint, header, compression == "gzip", timeout, trust, logger), nil
}

func readEndpoint() (*url.URL, error) {
	name, text := otlpSetting("ENDPOINT")
	endpoint, err := url.Parse(cmp.Or(text, defaultEndpoint))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, fmt.Errorf("%s must be a URL that starts with http:// or https://", name)
	}
	if name == otlpPrefix+"ENDPOINT" {
		endpoint = endpoint.JoinPath("v1", "traces")
	}
	return endpoint, nil
}

func readHeaders() (http.Header, error) {
	name, list := otlpSetting("HEADERS")
	header := http.Header{}
	for pair := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, paired := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if key = strings.TrimSpace(key); !paired || err != nil || key == "" || strings.ContainsAny(key, " :") {
			return nil, fmt.Errorf("%s must be a list such as name=value,other=value, with the values percent-encoded", name)
		}
		header.Add(key, value)
	}
	return header, nil
}

func readTimeout() (time.Duration, error) {
	name, text := otlpSetting("TIMEOUT")
	milliseconds, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, which is not a number of milliseconds", name, text)
	}
	return cmp.Or(time.Duration(milliseconds)*time.Millisecond, defaultTimeout), nil
}

func readTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if name, file := otlpSetting("CERTIFICATE"); file != "" {
		pem, err := os.ReadFile(file)
		if config.RootCAs = x509.NewCertPool(); err == nil && !config.RootCAs.AppendCertsFromPEM(pem) {
			err = errors.New("the file holds no PEM certificate")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	certName, cert := otlpSetting("CLIENT_CERTIFICATE")
	keyName, key := otlpSetting("CLIENT_KEY")
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", certName, keyName, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
