package tier_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"waybill/internal/store"
	"waybill/internal/store/archive/claim"
	"waybill/internal/store/tier"
)

// abandoned is a namespace with objects, which has been marked for deletion.
func abandoned(t *testing.T) (*model, *tier.Janitor) {
	m := newModel(t, 1)
	m.faulty = false
	for range 20 {
		m.write()
	}
	m.settle()
	m.must(m.store.Abandon(t.Context()))
	janitor := &tier.Janitor{Archive: m.archive, Database: m.db}
	janitor.List = func(_ context.Context, prefix string, visit func(string, time.Time) error) error {
		for _, name := range slices.Sorted(maps.Keys(m.bucket.objects)) {
			if strings.HasPrefix(name, prefix) {
				m.must(visit(name, m.archive.Now()))
			}
		}
		return nil
	}
	return m, janitor
}

func TestARestoredNamespaceKeepsItsOldObjectsUntilItHasCopiedThem(t *testing.T) {
	m, janitor := abandoned(t)
	// A token that is not its own makes it take a new directory, as a restore to an earlier moment does.
	var old string
	for name := range m.bucket.objects {
		if dir, found := strings.CutSuffix(name, claim.TokenName); found {
			old, m.bucket.objects[name] = dir, []byte("a later token")
		}
	}
	m.now.Add(time.Hour.Milliseconds())
	m.must(m.store.Abandon(t.Context()))
	m.must(janitor.Sweep(t.Context()))
	m.verify()

	m.settle()
	m.must(janitor.Sweep(t.Context()))
	m.verify()
	for name := range m.bucket.objects {
		if strings.HasPrefix(name, old) {
			t.Errorf("%s is left", name)
		}
	}
}

func TestObjectsGoWithTheirNamespaceAndNotBefore(t *testing.T) {
	m, janitor := abandoned(t)
	m.must(janitor.Sweep(t.Context()))
	m.verify()

	m.must(m.store.Close())
	inner, err := m.db.Opener("default")(t.Context())
	m.must(err)
	var wipe store.Batch
	wipe.DeleteRange(nil, []byte{0xff})
	m.must(inner.Commit(t.Context(), &wipe))
	m.must(inner.Close())
	if m.must(janitor.Sweep(t.Context())); len(m.bucket.objects) > 0 {
		t.Errorf("%d objects outlive their namespace", len(m.bucket.objects))
	}
}
