package push

import (
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/broker/errs"
)

// link is a destination under one version of the settings. Attempts outlive a change of those.
type link struct {
	destination Destination
	timeout     time.Duration
	secrets     secrets
	attempts    sync.WaitGroup
	retired     atomic.Bool
}

var errNotPushed = errors.Join(errs.ErrConflict, errors.New("the subscription is no longer pushed"))

// refresh brings the settings up to date. It costs nothing while nothing has changed.
func (s *sender) refresh() error {
	if s.changed != nil && !closed(s.changed) {
		return nil
	}
	s.changed = s.engine.Namespace.Changed()
	settings, err := s.engine.Subscriptions.Settings(s.name)
	if err != nil {
		return err
	}
	if settings.Push == nil {
		return errNotPushed
	}

	old := s.settings
	s.settings = settings
	samePush := reflect.DeepEqual(settings.Push, old.Push)
	if !samePush {
		s.retireLink()
		s.link = &link{destination: s.config.Open.orUnusable(settings), timeout: settings.Push.Deadline(), secrets: secretsOf(settings.Push)}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if !samePush || settings.Retry != old.Retry || settings.ID != old.ID {
		s.throttle.configure(settings, time.Now())
	}
	// A reload makes the engine forget the breaker.
	s.engine.Subscriptions.SetBreaker(s.name, s.throttle.open)
	return nil
}

func (s *sender) retireLink() {
	if old := s.link; old != nil {
		old.retired.Store(true)
		s.closing.Go(func() {
			old.attempts.Wait()
			old.destination.Close()
		})
	}
}
