package workload

import (
	"net/http"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Tamper is where a test plants a fault in the running system, to prove that the checker can fail. The zero value changes nothing.
type Tamper struct {
	// HTTP stands between the HTTP clients and the server.
	HTTP func(r *http.Request, next http.RoundTripper) (*http.Response, error)
	// PushedKey stands between the server and the push receiver.
	PushedKey func(http.Header) string
	// ReadsUncommitted is for the Kafka consumer of the transactional load.
	ReadsUncommitted bool
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (t Tamper) transport(next http.RoundTripper) http.RoundTripper {
	if t.HTTP == nil {
		return next
	}
	return roundTripper(func(r *http.Request) (*http.Response, error) { return t.HTTP(r, next) })
}

func (t Tamper) pushedKey(h http.Header) string {
	if t.PushedKey == nil {
		return h.Get("Idempotency-Key")
	}
	return t.PushedKey(h)
}

func (t Tamper) isolation() kgo.IsolationLevel {
	if t.ReadsUncommitted {
		return kgo.ReadUncommitted()
	}
	return kgo.ReadCommitted()
}

// ExcuseKafkaReader is for a fault that replaces the log, after which the reader's count says nothing of its progress.
func (l *Load) ExcuseKafkaReader() { l.kafkaRead.Add(1 << 40) }
