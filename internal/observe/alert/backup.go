package alert

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"waybill/client"
	"waybill/internal/broker"
)

// The kinds of alert about continuous backup.
const (
	BackupLag     = "backup_lag"
	BackupFailing = "backup_failing"
)

const (
	defaultMaxBackupLag = 30 * time.Second
	// A fault that loses no commit is not urgent.
	backupFailsFor = 5 * time.Minute
)

// Backup is how a data directory's continuous backup stands.
type Backup struct {
	// BehindSince is the time of the oldest commit that a restore would miss, and Lag its age.
	BehindSince   time.Time
	Lag           time.Duration
	NeedsSnapshot bool
	// Oldest is zero while the first restore point is not known.
	Oldest       time.Time
	Err          error
	FailingSince time.Time
	// MemoryBytes and DiskBytes hold the commits that wait.
	MemoryBytes, DiskBytes int
	// DamagedAt is when the latest snapshot was taken, if it met damage. LacksRows says that it could not make up for that.
	DamagedAt time.Time
	LacksRows bool
}

// BackupCheck raises nothing if measure is nil. A zero maxLag means 30 s.
func BackupCheck(measure func() Backup, maxLag time.Duration) Check {
	return func(context.Context, *broker.Namespace) ([]Condition, error) {
		if measure == nil {
			return nil, nil
		}
		backup, why := measure(), "The archive is taking commits more slowly than they are made."
		if backup.Err != nil {
			// The error names the bucket and the endpoint, which a tenant's viewer need not know.
			why = "It cannot use the archive or cannot read the store; the server's log says why."
		} else if backup.NeedsSnapshot {
			why = "It will catch up when its new snapshot is complete."
		}
		switch {
		case backup.Lag >= cmp.Or(maxLag, defaultMaxBackupLag):
			detail := fmt.Sprintf("A restore would miss everything since %s. %s", backup.BehindSince.UTC().Format(time.RFC3339), why)
			return []Condition{{Alert: Alert{Kind: BackupLag, Severity: Critical, Since: backup.BehindSince, Detail: detail}}}, nil
		case backup.LacksRows:
			detail := "The data directory has damaged rows, and the latest snapshot lacks them. Older restore points may have them, until they expire or an erasure ends them."
			return []Condition{{Alert: Alert{Kind: BackupFailing, Severity: Critical, Since: backup.DamagedAt, Detail: detail}}}, nil
		case !backup.DamagedAt.IsZero():
			detail := "The data directory has damaged rows. The backup has them whole, but would lose them after a crash, so restore it soon."
			return []Condition{{Alert: Alert{Kind: BackupFailing, Severity: Warning, Since: backup.DamagedAt, Detail: detail}}}, nil
		case backup.Err != nil && time.Since(backup.FailingSince) >= backupFailsFor:
			detail := "Continuous backup is up to date, but part of its work keeps failing; the server's log says why."
			return []Condition{{Alert: Alert{Kind: BackupFailing, Severity: Warning, Since: backup.FailingSince, Detail: detail}}}, nil
		}
		return nil, nil
	}
}

// OriginCheck raises an alert for each origin that lacks objects which its copy needs.
func OriginCheck(list func() []client.Origin) Check {
	return func(context.Context, *broker.Namespace) (conditions []Condition, _ error) {
		for _, o := range list() {
			if o.MissingObjects > 0 {
				conditions = append(conditions, Condition{Relearn: archiveFailsFor, Alert: Alert{
					Kind: ArchiveFailing, Subject: "origin " + o.ID, Severity: Critical, Since: o.MissingSince,
					Detail: fmt.Sprintf("This store is a copy of server %s, and %d of that server's objects went before they were copied. "+
						"Their events cannot be read; the server's log names the objects.", o.ID, o.MissingObjects),
				}})
			}
		}
		return conditions, nil
	}
}
