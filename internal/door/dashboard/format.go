package dashboard

import (
	"crypto/rand"
	"fmt"
	"html/template"
	"net/url"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/text/units"
)

// templateFuncs may be used by every template.
var templateFuncs = template.FuncMap{
	"number": units.Number, "plural": units.Plural, "span": span, "size": size, "rate": units.Rate, "text": shortText,
	"retention": retention, "waitName": waitName, "nonce": rand.Text,
	"keyLink": keyLink, "listOf": listOf,
}

func span(d time.Duration) string { return units.Roughly(d, " ") }

func size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; value /= 1024 {
		unit++
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

func retention(r catalog.Retention) string {
	text := span(r.Age)
	switch r.Age {
	case 0:
		return "until settled"
	case catalog.Forever:
		text = "forever"
	}
	if r.Bytes > 0 {
		text += ", at most " + size(r.Bytes) + " a partition"
	}
	return text
}

var waitNames = [ledger.NumWaits]string{
	ledger.OnWorker: "a worker", ledger.OnInFlight: "an answer (in flight)", ledger.OnDelay: "its delay",
	ledger.OnBackoff: "backoff", ledger.OnKey: "its key", ledger.OnPause: "a resume",
	ledger.OnBreaker: "the breaker", ledger.OnCatchUp: "catch-up",
}

// waitName completes "waiting on …".
func waitName(w ledger.Wait) string { return waitNames[w] }

// Moment is a time as the template "moment" shows it: relative to now, and exact under the pointer.
type Moment struct{ At, now time.Time }

// Exact is the time in UTC, to the millisecond.
func (m Moment) Exact() string { return m.At.UTC().Format("2006-01-02T15:04:05.000Z") }

// Ahead reports whether the time is still to come.
func (m Moment) Ahead() bool { return m.At.After(m.now) }

// Relative is "3m 5s ago" or "in 20s".
func (m Moment) Relative() string {
	switch elapsed := m.now.Sub(m.At); {
	case elapsed.Abs() < time.Second:
		return "just now"
	case elapsed < 0:
		return "in " + span(-elapsed)
	default:
		return span(elapsed) + " ago"
	}
}

// link is a page's relative address with the given names and values; empty values are left out.
func link(page string, namesAndValues ...string) string {
	query := url.Values{}
	for i := 0; i < len(namesAndValues); i += 2 {
		if value := namesAndValues[i+1]; value != "" {
			query.Set(namesAndValues[i], value)
		}
	}
	return page + "?" + query.Encode()
}
