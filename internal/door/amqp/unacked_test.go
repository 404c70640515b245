package amqp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
)

func TestUnackedAgreesWithAPlainList(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var u unacked
		var model []uint64
		var last uint64
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(*rapid.T) {
				last++
				u.add(lease{tag: last, from: &source{}})
				model = append(model, last)
			},
			"take": func(t *rapid.T) {
				tag, multiple := rapid.Uint64Range(0, last+1).Draw(t, "tag"), rapid.Bool().Draw(t, "multiple")
				wantKnown := slices.Contains(model, tag) || tag == 0 && multiple
				covered := func(n uint64) bool { return wantKnown && (n == tag || multiple && (n < tag || tag == 0)) }
				want := slices.DeleteFunc(slices.Clone(model), func(n uint64) bool { return !covered(n) })
				taken, known := u.take(nil, tag, multiple)
				if known != wantKnown || !slices.EqualFunc(taken, want, func(l lease, n uint64) bool { return l.tag == n }) {
					t.Fatalf("took %v, %v; want %v, %v", taken, known, want, wantKnown)
				}
				if rapid.Bool().Draw(t, "roll back") {
					u.restore(taken)
				} else {
					model = slices.DeleteFunc(model, covered)
				}
			},
		})
	})
}

func TestOneForgottenDeliveryDoesNotGrowTheList(t *testing.T) {
	var u unacked
	u.add(lease{tag: 1, from: &source{}})
	for tag := uint64(2); tag < 10_000; tag++ {
		u.add(lease{tag: tag, from: &source{}})
		u.take(nil, tag, false)
	}
	if len(u.leases) > 3 {
		t.Errorf("%d entries stand for one lease", len(u.leases))
	}
}
