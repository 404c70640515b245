package alert

import (
	"context"
	"fmt"
	"time"

	"waybill/internal/broker"
)

const (
	// ArchiveFailing is the kind of alert for a namespace that cannot move its log to the archive, or read it back.
	ArchiveFailing  = "archive_failing"
	archiveFailsFor = time.Minute
)

// Archive is a Check.
func Archive(_ context.Context, ns *broker.Namespace) ([]Condition, error) {
	status, _ := ns.Logs.Archive()
	if status.Failure == nil || ns.Now().Sub(status.FailingSince) < archiveFailsFor {
		return nil, nil
	}
	return []Condition{{Relearn: 2 * archiveFailsFor, Alert: Alert{
		Kind: ArchiveFailing, Subject: ns.Name(), Severity: Warning, Since: status.FailingSince,
		Detail: fmt.Sprintf("The archive fails, so old events may stay in the store or be out of reach: %v.", status.Failure),
	}}}, nil
}
