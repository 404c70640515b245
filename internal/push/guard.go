package push

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"code.dny.dev/ssrf"
)

// Guard says which addresses a push may connect to. It judges the address that is about to be
// dialled, not the name, so a DNS answer that changes cannot get round it. The zero Guard allows
// only public addresses.
type Guard struct {
	// AllowPrivate allows every private address; Allow, those in its ranges.
	AllowPrivate bool
	Allow        []netip.Prefix
	// Proxy, if set, connects to HTTP endpoints on the guard's behalf.
	Proxy *Proxy
}

// neverAllowed is where clouds hand out a machine's credentials to whoever asks from inside it.
var neverAllowed = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),         // link-local
	netip.MustParsePrefix("fe80::/10"),              // link-local
	netip.MustParsePrefix("fd00:ec2::/32"),          // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google Cloud
	netip.MustParsePrefix("168.63.129.16/32"),       // Azure
	netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba Cloud
	netip.MustParsePrefix("fd00:100::100:200/128"),  // Alibaba Cloud
	netip.MustParsePrefix("192.0.0.192/32"),         // Oracle Cloud
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle Cloud
	netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Akamai (Linode)
	netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
	netip.MustParsePrefix("100.96.0.96/32"),         // Volcengine and BytePlus
}

var public = ssrf.New()

// Check returns why the address is refused, or nil.
func (g Guard) Check(address netip.Addr) error {
	// A prefix contains no address with a zone, nor an IPv4 address in either IPv6 wrapping.
	address = address.WithZone("").Unmap()
	if ssrf.IPv6NAT64Prefix.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	contains := func(p netip.Prefix) bool { return p.Contains(address) }

	switch {
	case slices.ContainsFunc(neverAllowed, contains), address.IsMulticast():
		return fmt.Errorf("%s is a link-local, multicast or metadata address, which push never connects to", address)
	case g.AllowPrivate, slices.ContainsFunc(g.Allow, contains), public.SafeAddr(address) == nil:
		return nil
	}
	return fmt.Errorf("%s is a private address: add its range to push.allow in the server's settings", address)
}

// Control is Check in the form that net.Dialer takes.
func (g Guard) Control(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return g.Check(target.Addr())
}
