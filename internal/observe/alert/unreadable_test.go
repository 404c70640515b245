package alert

import (
	"testing"
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker/delivery"
)

func TestAnUnreadableBacklogIsACriticalAlertAfterAMinute(t *testing.T) {
	finding := admin.Finding{Symptom: admin.Unreadable, Cause: "its backlog cannot be read", Since: time.Now()}
	s := admin.Standing{Standing: &delivery.Standing{}, Health: admin.Health{Finding: finding, Findings: []admin.Finding{finding}}}
	check := subscriptionCheck{config: Config{StuckAfter: 5 * time.Minute}, firing: func(string, string) *record { return nil }}
	got := check.appendFindings(nil, &s)
	if len(got) != 1 || got[0].Kind != BacklogUnreadable || got[0].Severity != Critical || got[0].For != time.Minute {
		t.Errorf("the conditions are %+v", got)
	}
}
