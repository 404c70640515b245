package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/client"
	"waybill/internal/observe/alert"
	"waybill/internal/store"
	"waybill/internal/store/continuous"
	"waybill/internal/store/pebble"
)

// BackupSettings is the backup section of the settings file. A zero field means its default.
type BackupSettings struct {
	// Disabled keeps a server that has an archive from backing its data directory up there.
	Disabled  bool          `yaml:"disabled"`
	Retention time.Duration `yaml:"retention"`
	// MaxLag is the lag that raises an alert.
	MaxLag time.Duration `yaml:"max_lag"`
}

// Validate is called when the file is read.
func (b BackupSettings) Validate() error {
	switch {
	case b.Retention != 0 && b.Retention < time.Second:
		return errors.New("retention must be at least 1s")
	case b.MaxLag != 0 && b.MaxLag < 2*time.Second:
		return errors.New("max_lag must be at least 2s")
	}
	return nil
}

func (s *Settings) backsUp() bool {
	return s.Archive != "" && s.Store == "" && !s.Backup.Disabled && !s.NoOutbound
}

func (s *Server) warnOfIdleBackupSettings() {
	if settings := s.Settings; settings.Backup != (BackupSettings{}) && (settings.Archive == "" || settings.Store != "") {
		s.Logger.Warn("the backup settings have no effect: continuous backup needs --archive and a data directory")
	}
}

// startBackup returns the database through which every commit must go.
func (s *Server) startBackup(db *pebble.DB, dir string) (store.Database, error) {
	if !s.Settings.backsUp() {
		return continuous.Suspended(db, dir)
	}
	id, err := db.Identity()
	if err != nil {
		return nil, err
	}
	s.backup, err = continuous.Start(continuous.Config{
		Bucket: s.bucket, Database: db, StoreID: id, Dir: dir, Retention: s.Settings.Backup.Retention,
		MemoryBytes: int(s.memory.shares.backup), Logger: s.Logger,
		HasRoom: func() bool {
			free, _, err := db.DiskSpace()
			return err == nil && free > 2*uint64(s.Settings.DiskReserve)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("start continuous backup: %w", err)
	}
	return s.backup, nil
}

// stopBackup comes after the last commit, and before the database closes.
func (s *Server) stopBackup() {
	if s.backup != nil {
		ctx, cancel := context.WithTimeout(context.Background(), s.Settings.ShutdownTimeout/2)
		defer cancel()
		s.backup.Stop(ctx)
	}
}

// measureBackup is nil without continuous backup.
func (s *Server) measureBackup() func() alert.Backup {
	if s.backup == nil {
		return nil
	}
	return func() alert.Backup {
		status := s.backup.Status()
		return alert.Backup{
			BehindSince: status.BehindSince, Lag: status.Lag(), NeedsSnapshot: status.NeedsSnapshot, Oldest: status.Oldest,
			Err: status.Err, FailingSince: status.FailingSince, MemoryBytes: status.MemoryBytes, DiskBytes: status.DiskBytes,
			DamagedAt: status.DamagedAt, LacksRows: status.LacksRows,
		}
	}
}

// describe adds what is true of the whole server to a namespace's status.
func (s *Server) describe(status *client.Status) {
	if status.NoOutbound = s.Settings.NoOutbound; s.backup != nil {
		backup := s.backup.Status()
		status.Backup = &client.BackupStatus{LagSeconds: backup.Lag().Seconds(), Oldest: backup.Oldest.UTC(), Failing: backup.Err != nil}
	}
}
