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
	detail := fmt.Sprintf("The archive fails, so old events may stay in the store or be out of reach: %v.", status.Failure)
	severity := Warning
	if objects := status.Unreadable; len(objects) > 0 {
		severity = Critical // Unlike an outage, it does not pass by itself.
		detail += fmt.Sprintf(` The object %[1]s is missing or wrong. Check that --archive names the right bucket and prefix, and put the object back. `+
			`If it is lost for good, give its events up with "waybill archive write-off --namespace %[2]s %[1]s".`, objects[0], ns.Name())
		if len(objects) > 1 {
			detail += fmt.Sprintf(" Reads have met %d such objects.", len(objects))
		}
	}
	return []Condition{{Relearn: 2 * archiveFailsFor, Alert: Alert{
		Kind: ArchiveFailing, Subject: ns.Name(), Severity: severity, Since: status.FailingSince,
		Detail: detail,
	}}}, nil
}
