package push

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// hostCheckLife is how long a host that has passed the guard is not looked up again.
	hostCheckLife = 30 * time.Second
	// maxLookUpTime keeps a network with no DNS for the outside from using up an attempt's time.
	maxLookUpTime = 2 * time.Second
)

// Proxy is an egress proxy. Its own address is the operator's choice, and is not put to the guard.
type Proxy struct {
	url *url.URL
	// A host that is in one of these is reached directly.
	directNames  []string
	directRanges []netip.Prefix
	lookUp       func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// ParseProxy gives nil for no address. Its errors never quote the address, which may hold a password.
func ParseProxy(address string, except []string) (*Proxy, error) {
	if address == "" {
		if len(except) > 0 {
			return nil, errors.New("no_proxy needs proxy")
		}
		return nil, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("proxy must be an http or https URL with a host, such as http://proxy.internal:3128")
	}
	p := &Proxy{url: u, lookUp: net.DefaultResolver.LookupNetIP}
	for _, text := range except {
		name := strings.TrimPrefix(strings.TrimPrefix(text, "*"), ".")
		if one, err := netip.ParseAddr(text); err == nil {
			p.directRanges = append(p.directRanges, netip.PrefixFrom(one, one.BitLen()))
		} else if many, err := netip.ParsePrefix(text); err == nil {
			p.directRanges = append(p.directRanges, many)
		} else if isPlainName(name) {
			p.directNames = append(p.directNames, canonicalName(name))
		} else {
			return nil, fmt.Errorf("no_proxy: %q is not a domain, an address or a range", text)
		}
	}
	return p, nil
}

func canonicalName(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

var (
	nameLetters = regexp.MustCompile(`^[a-z0-9_.-]+$`)
	// A proxy may read a name that ends in a number, such as 0x7f.1, as an address.
	numericEnd = regexp.MustCompile(`(^|\.)(\d*|0x[0-9a-f]*)$`)
)

func isPlainName(host string) bool {
	host = canonicalName(host)
	return nameLetters.MatchString(host) && !numericEnd.MatchString(host)
}

// carries is false for a nil Proxy.
func (p *Proxy) carries(host string) bool {
	if p == nil {
		return false
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return !slices.ContainsFunc(p.directRanges, func(r netip.Prefix) bool { return r.Contains(address) })
	}
	return !slices.ContainsFunc(p.directNames, func(name string) bool { return strings.HasSuffix("."+canonicalName(host), "."+name) })
}

// check is as much as the guard can do when another connects. A name that does not resolve here is
// left to the proxy, which is often all that can resolve it.
func (p *Proxy) check(ctx context.Context, guard Guard, host string) error {
	if address, err := netip.ParseAddr(host); err == nil {
		return guard.Check(address)
	}
	if !isPlainName(host) {
		return errors.New("behind a proxy, the host must be an address in its usual form or a name in ASCII")
	}
	bounded, cancel := context.WithTimeout(ctx, maxLookUpTime)
	defer cancel()
	addresses, _ := p.lookUp(bounded, "ip", host)
	for _, address := range addresses {
		if err := guard.Check(address); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// divert has a transport, which must be for one host, connect through the proxy.
func (p *Proxy) divert(transport *http.Transport, guard Guard, roots *x509.CertPool, timeout time.Duration) {
	dialer, port := &net.Dialer{Timeout: timeout}, "80"
	transport.DialContext = dialer.DialContext
	if p.url.Scheme == "https" {
		// Left to the transport, the proxy would be checked against push.tls, and shown its certificate.
		transport.DialContext, port = (&tls.Dialer{NetDialer: dialer, Config: &tls.Config{RootCAs: roots}}).DialContext, "443"
	}
	via := &url.URL{Scheme: "http", User: p.url.User, Host: net.JoinHostPort(p.url.Hostname(), cmp.Or(p.url.Port(), port))}
	var passedAt atomic.Pointer[time.Time]
	transport.Proxy = func(request *http.Request) (*url.URL, error) {
		if at := passedAt.Load(); at == nil || time.Since(*at) > hostCheckLife {
			if err := p.check(request.Context(), guard, request.URL.Hostname()); err != nil {
				return nil, err
			}
			passedAt.Store(new(time.Now()))
		}
		return via, nil
	}
	transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
		if answer.StatusCode != http.StatusOK {
			return fmt.Errorf("the proxy answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
		}
		return nil
	}
}

// secrets is what a proxy's error page might quote. p may be nil.
func (p *Proxy) secrets() []string {
	if p == nil {
		return nil
	}
	password, _ := p.url.User.Password()
	return slices.DeleteFunc([]string{password, basicCredentials(p.url.User)}, tooShort)
}
