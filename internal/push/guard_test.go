package push

import (
	"net/netip"
	"strings"
	"testing"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
)

// These addresses are only judged, never dialled.
func TestGuardJudgesAddresses(t *testing.T) {
	strict, open := Guard{}, Guard{AllowPrivate: true, Allow: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}}
	ranged := Guard{Allow: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}}
	for _, c := range []struct {
		addresses            string
		strict, ranged, open bool
	}{
		{"93.184.216.34 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::5db8:d822", true, true, true},
		{"10.1.2.3 ::ffff:10.1.2.3", false, true, true},
		{"10.2.0.1 127.0.0.1 ::1 0.0.0.0 :: 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:127.0.0.1 64:ff9b::7f00:1", false, false, true},
		{"169.254.169.254 169.254.170.2 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 fe80::1%eth0 fd00:ec2::254 " +
			"fd20:ce::254 168.63.129.16 100.100.100.200 192.0.0.192 224.0.0.1", false, false, false},
		{"fd00:ec2::23 fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 fd00:42::42 fd00:42::42%eth0 fd00:100::100:200 fe80::a9fe:a9fe " +
			"100.96.0.96 ::ffff:100.96.0.96", false, false, false},
		{"fd00:42::43 fd00:c1::1 fd00:100::1 100.96.0.97", false, false, true},
	} {
		for text := range strings.FieldsSeq(c.addresses) {
			address := netip.MustParseAddr(text)
			got := [3]bool{strict.Check(address) == nil, ranged.Check(address) == nil, open.Check(address) == nil}
			if want := [3]bool{c.strict, c.ranged, c.open}; got != want {
				t.Errorf("%s: the strict, ranged and open guards allow %v, want %v", text, got, want)
			}
		}
	}
}

func TestGuardKeepsAPushFromTheTestsOwnEndpoint(t *testing.T) {
	r, h := newRig(t), newHook(t, nil)
	r.reconfigure(func(c *Config) { c.Open = HTTP(Guard{}, nil) })
	r.subscribe("s", catalog.Push{URL: h.URL + "?token=hunter22"})
	a := r.record(r.publish(withBody("x"))[0], 1).Attempts[0]
	if a.Class != ledger.Unavailable || !strings.Contains(a.Excerpt, "push.allow") || strings.Contains(a.Excerpt, "hunter22") {
		t.Errorf("got %+v", a)
	}
	if len(h.seen()) > 0 {
		t.Error("the endpoint was called")
	}
}
