package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"waybill/internal/observe/alert"
)

var (
	backupLag     = prometheus.NewDesc("waybill_backup_lag_seconds", "Age of the oldest commit that a restore from the archive would miss.", nil, nil)
	backupFailing = prometheus.NewDesc("waybill_backup_failing", "1 while some of continuous backup's work is failing.", nil, nil)
	backupWaiting = prometheus.NewDesc("waybill_backup_waiting_bytes", "Space that is held for commits that wait for the archive.", []string{"place"}, nil)
	backupOldest  = prometheus.NewDesc("waybill_backup_oldest_timestamp_seconds", "When the oldest snapshot that is kept was begun.", nil, nil)
)

func collectBackup(backup alert.Backup, metrics chan<- prometheus.Metric) {
	metrics <- prometheus.MustNewConstMetric(backupLag, prometheus.GaugeValue, backup.Lag.Seconds())
	metrics <- prometheus.MustNewConstMetric(backupFailing, prometheus.GaugeValue, oneIf(backup.Err != nil))
	metrics <- prometheus.MustNewConstMetric(backupWaiting, prometheus.GaugeValue, float64(backup.MemoryBytes), "memory")
	metrics <- prometheus.MustNewConstMetric(backupWaiting, prometheus.GaugeValue, float64(backup.DiskBytes), "disk")
	if !backup.Oldest.IsZero() {
		metrics <- prometheus.MustNewConstMetric(backupOldest, prometheus.GaugeValue, float64(backup.Oldest.Unix()))
	}
}
