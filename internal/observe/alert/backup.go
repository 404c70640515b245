package alert

import (
	"cmp"
	"context"
	"fmt"
	"time"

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
		case backup.Err != nil && time.Since(backup.FailingSince) >= backupFailsFor:
			detail := "Continuous backup is up to date, but part of its work keeps failing; the server's log says why."
			return []Condition{{Alert: Alert{Kind: BackupFailing, Severity: Warning, Since: backup.FailingSince, Detail: detail}}}, nil
		}
		return nil, nil
	}
}
