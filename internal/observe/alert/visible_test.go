package alert_test

import (
	"testing"

	"waybill/internal/access/auth"
	"waybill/internal/observe/alert"
)

func TestAnAlertIsShownToWhoeverMayViewItsSubject(t *testing.T) {
	u := &auth.User{Grants: []auth.Grant{{May: []auth.Right{auth.MayView}, Topics: []string{"t"}, Subscriptions: []string{"s"}, Groups: []string{"g"}}}}
	for a, want := range map[alert.Alert]bool{
		{Kind: alert.DeadLetters, Subscription: "s"}:  true,
		{Kind: alert.DeadLetters, Subscription: "t"}:  false,
		{Kind: alert.CompactionStalled, Subject: "t"}: true,
		{Kind: "group_overtaken", Subject: "g"}:       true,
		{Kind: "group_overtaken", Subject: "s"}:       false,
		{Kind: "source_failing", Subject: "s"}:        false,
		{Kind: alert.LowDisk}:                         false,
	} {
		if a.VisibleTo(u) != want || !a.VisibleTo(&auth.User{Roles: auth.View}) {
			t.Errorf("%+v: want %v for the grant, and true for the role", a, want)
		}
	}
}
