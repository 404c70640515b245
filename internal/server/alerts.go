package server

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"waybill/internal/broker"
	"waybill/internal/observe/alert"
)

// AlertSettings is the alerts section of the settings file. A zero field means its default.
type AlertSettings struct {
	Alertmanagers []string      `yaml:"alertmanagers"`
	Interval      time.Duration `yaml:"interval"`
	Window        time.Duration `yaml:"window"`
	StuckAfter    time.Duration `yaml:"stuck_after"`
	DeadLetters   int64         `yaml:"dead_letters"`
	Duplicates    int64         `yaml:"duplicates"`
	// Installation is the label that tells this installation's alerts from another's in Alertmanager.
	Installation string `yaml:"installation"`
	// ReserveTopic refuses every event for the alerts topic but the server's own.
	ReserveTopic bool `yaml:"reserve_topic"`
}

// Validate is called when the file is read.
func (a AlertSettings) Validate() error {
	for i, address := range a.Alertmanagers {
		// The message leaves the URL out, since it may hold a password.
		if u, err := url.Parse(address); err != nil || u.Host == "" || u.RawQuery != "" || u.Scheme != "http" && u.Scheme != "https" {
			return fmt.Errorf("alertmanagers: entry %d must be a URL such as http://localhost:9093", i+1)
		}
	}
	switch {
	case a.Interval != 0 && (a.Interval < 100*time.Millisecond || a.Interval > time.Minute):
		return errors.New("interval must be from 100ms to 1m")
	case a.Window != 0 && (a.Window < 4*max(a.Interval, 3*time.Second) || a.Window > 24*time.Hour):
		return errors.New("window must be from 12s, or four intervals, to 1d")
	case a.StuckAfter != 0 && (a.StuckAfter < 100*time.Millisecond || a.StuckAfter > 30*24*time.Hour):
		return errors.New("stuck_after must be from 100ms to 30d")
	case a.DeadLetters < 0 || a.Duplicates < 0:
		return errors.New("dead_letters and duplicates must not be negative")
	}
	return nil
}

func (a AlertSettings) reservedTopics() []string {
	if a.ReserveTopic {
		return []string{alert.Topic}
	}
	return nil
}

// createSystemTopic runs before a namespace's first request, so that a subscription can be bound
// to the topic before any alert has fired. If it fails, the first alert tries again.
func (s *Server) createSystemTopic(ctx context.Context, ns *broker.Namespace) {
	if err := alert.EnsureTopic(ctx, ns); err != nil && ctx.Err() == nil {
		s.Logger.Warn("cannot create the alerts topic", "namespace", ns.Name(), "error", err)
	}
}

// alertWatcher raises the alerts of subscriptions and the disk, and those of the further checks.
func (s *Server) alertWatcher(checks ...alert.Check) namespaceWorker {
	settings := s.Settings.Alerts
	config := alert.Config{
		Interval: settings.Interval, Window: settings.Window, DeadLetters: settings.DeadLetters, Duplicates: settings.Duplicates,
		Alertmanagers: settings.Alertmanagers, Installation: settings.Installation, StuckAfter: settings.StuckAfter,
		Disk: s.measureDisk, Checks: checks, Logger: s.Logger,
	}
	config.Checks = append(config.Checks, alert.BackupCheck(s.measureBackup(), s.Settings.Backup.MaxLag), alert.OriginCheck(s.origins.List))
	if s.Settings.NoOutbound {
		config.Alertmanagers = nil
	}
	if config.Installation == "" && len(config.Alertmanagers) > 0 {
		config.Installation = s.installationID()
	}
	return func(ctx context.Context, ns *broker.Namespace) { alert.NewWatcher(ns, config).Run(ctx) }
}
