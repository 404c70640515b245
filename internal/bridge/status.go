package bridge

import (
	"time"

	"waybill/internal/broker"
	"waybill/internal/push"
)

// LagInterval is how often a reader measures its lag.
const LagInterval = 3 * time.Second

// State is a source's health.
type State string

// The states.
const (
	Connecting State = "connecting"
	Running    State = "running"
	Failing    State = "failing"
	Paused     State = "paused"
)

// Status is how a source is doing. But for SetAside, it starts afresh with the process.
type Status struct {
	State State
	Since time.Time
	// Lag is how many messages wait upstream. It is nil until measured, and is replaced, never changed.
	Lag *int64
	// Duplicates were read again, and not published again.
	Published, Duplicates int64
	LastMessageAt         time.Time
	LastError             string
	LastErrorAt           time.Time
	SetAside              Tally
}

// Status returns that of a source. One that has no reader yet is connecting.
func (s *Sources) Status(ns *broker.Namespace, name string) Status {
	if w := s.workersOf(ns.Name())[name]; w != nil {
		return w.Status()
	}
	if s.IsOff {
		return Status{State: Paused}
	}
	return Status{State: Connecting}
}

// workersOf returns a map that nobody changes. It makes no supervisor, because a read may name any namespace.
func (s *Sources) workersOf(namespace string) map[string]*worker {
	if found, ok := s.supervisors.Load(namespace); ok {
		return found.(*supervisor).workers()
	}
	return nil
}

// Status returns how the source is doing.
func (k *Sink) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

// Healthy says that upstream has just answered as it should. Storing a message says so too.
func (k *Sink) Healthy() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.markRunning()
}

func (k *Sink) markRunning() {
	if k.status.State != Running && k.held.Load() == 0 {
		k.status.State, k.status.Since = Running, k.ns.Now()
		k.logger.Info("source is running")
	}
}

// Failing reports trouble that the reader is riding out. The error that a reader returns is
// reported for it.
func (k *Sink) Failing(err error) {
	text, now := push.Redact(err.Error(), k.source.Upstream()), k.ns.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.status.State != Failing || k.status.LastError != text {
		k.logger.Warn("source is failing", "error", text)
	}
	if k.status.State != Failing {
		k.status.State, k.status.Since = Failing, now
	}
	k.status.LastError, k.status.LastErrorAt = text, now
}

// SetLag reports how many messages wait upstream.
func (k *Sink) SetLag(messages int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.status.Lag = &messages
}

func (k *Sink) count(published, duplicates int) {
	now := k.ns.Now() // It takes the namespace's lock, which a reader of the status must not wait for.
	k.mu.Lock()
	defer k.mu.Unlock()
	k.status.Published += int64(published)
	k.status.Duplicates += int64(duplicates)
	k.status.LastMessageAt = now
	k.markRunning()
}
