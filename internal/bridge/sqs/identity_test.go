package sqs

import (
	"testing"

	"waybill/internal/protocol/remote"
)

const lentAccount = "https://sqs.eu-west-1.amazonaws.com/123456789012/"

func TestTheIdentityIsLentOnlyForTheListedQueues(t *testing.T) {
	identity := Identity{Lent: map[string][]string{"shop": {lentAccount + "shop-*"}}}
	for name, want := range map[string]bool{"shop-orders": true, "payroll": false, "shop-/../payroll": false, "shop-%2F..%2Fpayroll": false, "shop-#payroll": false} {
		if got := identity.lends("shop", lentAccount+name); got != want || identity.lends("other", lentAccount+name) {
			t.Errorf("%s: lent to its namespace: %v, want %v and to no other", name, got, want)
		}
	}
}

func TestANamespaceDoesNotChooseWhereARoleIsAssumed(t *testing.T) {
	if got := roleRegion(&remote.SQS{QueueURL: lentAccount + "shop-orders", Region: "mistyped"}); got != "eu-west-1" {
		t.Errorf("the region is %q", got)
	}
}
