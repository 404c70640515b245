package cluster

import (
	"errors"
	"testing"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/store/postgres"
)

func TestAThawedNodeServesNothingEvenBeforeItsTimerFires(t *testing.T) {
	n := &Node{
		config: Config{Lease: time.Minute}, id: 1, renewedAt: time.Now(),
		view:      view{[]postgres.Member{{ID: 1}}, []postgres.Assignment{{Namespace: "shop", Node: 1}}},
		tenancies: map[string]*tenancy{"shop": {wanted: t.Context(), ns: &broker.Namespace{}}},
	}
	if ns, err := n.Namespace(t.Context(), "shop"); ns == nil {
		t.Fatalf("within its lease: %v", err)
	}
	n.renewedAt = n.renewedAt.Add(-time.Minute)
	if _, err := n.Namespace(t.Context(), "shop"); !errors.Is(err, errs.ErrUnavailable) {
		t.Fatalf("after its lease: %v", err)
	}
}
