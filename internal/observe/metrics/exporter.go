package metrics

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"waybill/internal/access/auth"
	"waybill/internal/broker"
	"waybill/internal/broker/commit"
	"waybill/internal/observe/alert"
)

// Exporter answers scrapes. The zero value is ready to use.
type Exporter struct {
	// Disk, if set, measures the store's disk.
	Disk func() (alert.Disk, error)
	// Backup, if set, reports on continuous backup.
	Backup func() alert.Backup
	// StoreUp, if set, reports whether the store can be used.
	StoreUp func() bool
	// Memory, if set, reports on the parts that share the memory setting.
	Memory func() MemoryUse
	// Sources add their series to every scrape.
	Sources []Source
}

// MemoryUse is how the memory setting is being used.
type MemoryUse struct {
	Parts             []MemoryPart
	WaitingForBuffers int
	SpooledBytes      int64
}

// MemoryPart is what one part of the process holds, and what it may.
type MemoryPart struct {
	Name              string
	Bytes, ShareBytes int64
}

// Serve writes the process's metrics and those of the namespaces, which the caller has chosen by
// what the request may see.
func (e *Exporter) Serve(w http.ResponseWriter, r *http.Request, namespaces []*broker.Namespace) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		&scrape{r.Context(), e, namespaces, nil},
	)
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// ServeTo is Serve for a user. One who lacks the role view gets nothing of the process or of the whole namespace.
func (e *Exporter) ServeTo(u *auth.User, w http.ResponseWriter, r *http.Request, namespaces []*broker.Namespace) {
	if u.Can(auth.View) {
		e.Serve(w, r, namespaces)
		return
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(&scrape{r.Context(), &Exporter{Sources: e.Sources}, namespaces, u})
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

var (
	storeUp       = prometheus.NewDesc("waybill_store_up", "1 while the server can use its store.", nil, nil)
	diskFree      = prometheus.NewDesc("waybill_disk_free_bytes", "Free space on the store's disk.", nil, nil)
	diskSize      = prometheus.NewDesc("waybill_disk_size_bytes", "Size of the store's disk.", nil, nil)
	diskReserve   = prometheus.NewDesc("waybill_disk_reserve_bytes", "Free space below which publishes are refused.", nil, nil)
	bufferWaiters = prometheus.NewDesc("waybill_buffer_waiters", "Requests, replies and pushes that are waiting for memory.", nil, nil)
	spooled       = prometheus.NewDesc("waybill_buffer_disk_bytes", "Bytes of requests and replies that are in temporary files.", nil, nil)
	memoryUsed    = prometheus.NewDesc("waybill_memory_used_bytes", "Memory that a part of the server holds.", []string{"part"}, nil)
	memoryShare   = prometheus.NewDesc("waybill_memory_share_bytes", "A part's share of the memory setting.", []string{"part"}, nil)

	up             = NewGauge("namespace_up", "1 while the namespace is serving.")
	diskShort      = NewGauge("disk_short", "1 while publishes are refused for lack of disk.")
	commits        = NewCounter("commits_total", "Synced commits.")
	commitBytes    = NewCounter("commit_bytes_total", "Bytes committed.")
	reloads        = NewCounter("reloads_total", "Reloads from the store after a failed commit.")
	commitDuration = newHistogram("commit_duration_seconds", "Time for a commit to become durable.")
	lockHold       = newHistogram("lock_hold_seconds", "Time for which the namespace's lock was held.")
	lockHoldMax    = NewGauge("lock_hold_max_seconds", "The longest hold of the namespace's lock since it was opened.")
	alertsFiring   = NewGauge("alerts_firing", "Alerts that the server has raised and not resolved.", "kind", "severity")
	sourcesFailing = NewGauge("metrics_sources_failing", "Parts of this scrape that could not be read.")
)

// scrape collects for one request. It describes nothing, because sources bring their own families.
type scrape struct {
	ctx        context.Context
	exporter   *Exporter
	namespaces []*broker.Namespace
	viewer     *auth.User
}

func (*scrape) Describe(chan<- *prometheus.Desc) {}

func (s *scrape) Collect(metrics chan<- prometheus.Metric) {
	if s.exporter.StoreUp != nil {
		metrics <- prometheus.MustNewConstMetric(storeUp, prometheus.GaugeValue, oneIf(s.exporter.StoreUp()))
	}
	if s.exporter.Backup != nil {
		collectBackup(s.exporter.Backup(), metrics)
	}
	if s.exporter.Disk != nil {
		if disk, err := s.exporter.Disk(); err == nil {
			metrics <- prometheus.MustNewConstMetric(diskFree, prometheus.GaugeValue, float64(disk.FreeBytes))
			metrics <- prometheus.MustNewConstMetric(diskSize, prometheus.GaugeValue, float64(disk.TotalBytes))
			metrics <- prometheus.MustNewConstMetric(diskReserve, prometheus.GaugeValue, float64(disk.ReserveBytes))
		}
	}
	if s.exporter.Memory != nil {
		memory := s.exporter.Memory()
		metrics <- prometheus.MustNewConstMetric(bufferWaiters, prometheus.GaugeValue, float64(memory.WaitingForBuffers))
		metrics <- prometheus.MustNewConstMetric(spooled, prometheus.GaugeValue, float64(memory.SpooledBytes))
		for _, use := range memory.Parts {
			metrics <- prometheus.MustNewConstMetric(memoryUsed, prometheus.GaugeValue, float64(use.Bytes), use.Name)
			metrics <- prometheus.MustNewConstMetric(memoryShare, prometheus.GaugeValue, float64(use.ShareBytes), use.Name)
		}
	}

	sources := append([]Source{namespaceSeries, subscriptionSeries, compactionSeries, archiveSeries, trafficSeries, alertSeries}, s.exporter.Sources...)
	for _, ns := range s.namespaces {
		out := Samples{ns.Name(), metrics, s.viewer}
		failing := 0.0
		for _, source := range sources {
			failing += oneIf(source(s.ctx, ns, out) != nil)
		}
		out.Add(sourcesFailing, failing)
	}
}

func namespaceSeries(_ context.Context, ns *broker.Namespace, out Samples) error {
	stats := ns.Stats()
	out.Add(up, oneIf(ns.Err() == nil))
	out.Add(diskShort, oneIf(ns.DiskShort()))
	out.Add(commits, float64(stats.Commits))
	out.Add(commitBytes, float64(stats.CommitBytes))
	out.Add(reloads, float64(stats.Reloads))
	out.addHistogram(commitDuration, &stats.CommitLatency)
	out.addBuckets(lockHold, commit.HoldBounds[:], stats.Holds.Counts[:], stats.Holds.Sum)
	out.Add(lockHoldMax, stats.Holds.Longest.Seconds())
	return nil
}

var subscriptionAlert = NewGauge("subscription_alert", "1 for each of the loudest alerts that are firing about subscriptions.", subscription, "kind", "severity")

func alertSeries(ctx context.Context, ns *broker.Namespace, out Samples) error {
	alerts, err := alert.Firing(ctx, ns)
	counts := map[[2]string]float64{}
	for i, a := range alerts {
		if a.Subscription != "" && i < MaxSubscriptions {
			out.Add(subscriptionAlert, 1, a.Subscription, a.Kind, string(a.Severity))
		}
		if out.viewer == nil || a.VisibleTo(out.viewer) {
			counts[[2]string{a.Kind, string(a.Severity)}]++
		}
	}
	out.viewer = nil // What is left is theirs.
	for labels, count := range counts {
		out.Add(alertsFiring, count, labels[:]...)
	}
	return err
}
