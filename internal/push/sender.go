package push

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
)

const (
	receiveWait = time.Hour
	// errorPause is the wait after the engine refuses a receive, unless something changes sooner.
	errorPause = time.Second
)

// sender serves one subscription. One goroutine leases as many deliveries as the throttle has
// room for; each is then sent and settled on a goroutine of its own. A receive waits for a commit,
// so for a quick endpoint some are leased ahead, and a goroutine that is done takes the next.
//
// Leases are volatile: if the process dies or the namespace reloads they end at no cost, so an
// outcome that cannot be reported is simply dropped, and the delivery is sent again.
type sender struct {
	engine Engine
	name   string
	config Config
	logger *slog.Logger

	// These belong to the receiving goroutine. changed is nil when the settings must be read again.
	changed  <-chan struct{}
	settings catalog.Subscription
	link     *link
	closing  sync.WaitGroup

	// wake says that the throttle may have room.
	wake chan struct{}

	// mu is taken before any lock of the engine.
	mu       sync.Mutex
	throttle throttle
	pauses   pauses
	stock    stock
	acks     heldAcks
	// shares is what the deliveries with large bodies hold of the budget, until they are settled.
	shares map[delivery.Receipt]buffers.Share
}

type pauses struct {
	whole   bool
	classes int
}

func newSender(engine Engine, name string, config Config) *sender {
	return &sender{
		engine: engine, name: name, config: config, wake: make(chan struct{}, 1), shares: map[delivery.Receipt]buffers.Share{},
		logger: config.Logger.With("namespace", engine.Namespace.Name(), "subscription", name),
	}
}

// run leases until ctx ends, and returns once every attempt has been settled.
func (s *sender) run(ctx context.Context) {
	attempts, cutOff := context.WithCancel(context.WithoutCancel(ctx))
	defer cutOff()

	for ctx.Err() == nil {
		if err := s.receiveAndStart(ctx, attempts); err != nil && ctx.Err() == nil {
			s.recoverFrom(ctx, err)
		}
	}

	grace := time.AfterFunc(s.config.Grace, cutOff)
	defer grace.Stop()
	s.retireLink()
	s.closing.Wait()
	if s.throttle.open {
		s.engine.Subscriptions.SetBreaker(s.name, false)
	}
}

func (s *sender) recoverFrom(ctx context.Context, err error) {
	// These three mean a reload, a deletion or a switch to pull, which are no news.
	if !errors.Is(err, errs.ErrUnavailable) && !errors.Is(err, errs.ErrNotFound) && !errors.Is(err, errs.ErrConflict) {
		s.logger.Error("cannot lease deliveries to push", "error", err)
	}
	select {
	case <-ctx.Done():
	case <-s.changed:
	case <-time.After(errorPause):
	}
	s.changed = nil
}

func (s *sender) receiveAndStart(ctx, attempts context.Context) error {
	if err := s.refresh(); err != nil {
		return err
	}
	s.mu.Lock()
	now := time.Now()
	s.dropStaleStock(attempts, now)
	s.startStock(attempts, now)
	slots, wait := s.throttle.room(now)
	room := slots
	if ahead := s.throttle.ahead(now); len(s.stock.deliveries) <= ahead/2 {
		room += ahead - len(s.stock.deliveries)
	}
	probe, changed := s.throttle.open, s.changed
	if room > 0 {
		s.reportAcks(attempts)
	}
	s.mu.Unlock()
	if room == 0 {
		s.awaitRoom(ctx, wait)
		return nil
	}

	share := s.config.Buffers.Share()
	defer share.Release()
	deliveries, err := s.engine.Workers.Receive(ctx, s.name, delivery.ReceiveOptions{
		Max: room, Wait: receiveWait, Volatile: true, ForPush: true, PreferUntried: probe,
		BeforeRead: func(ctx context.Context, count, bodyBytes int) error {
			// Small bodies never wait, or endpoints that hang could hold up every other.
			if bodyBytes <= count*buffers.Allowance {
				return nil
			}
			return share.ReserveForPush(ctx, bodyBytes)
		},
	})
	if err != nil {
		return err
	}
	// The receive may have waited a long time. What is published after a change of the URL or the
	// secret must go by the new one, and the throttle may have less room than it had.
	err = s.refresh()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || ctx.Err() != nil || s.throttle.open && !probe {
		s.giveBack(attempts, deliveries)
		return err
	}
	// What was leased ahead must not take a slot that has come free since a pause.
	if closed(changed) && len(deliveries) > slots {
		s.giveBack(attempts, deliveries[slots:])
		deliveries = deliveries[:slots]
	}
	for i := 0; i < len(deliveries) && share.Holds(); i++ {
		s.shares[deliveries[i].Receipt] = share.Split(len(deliveries[i].Event.Body))
	}
	now = time.Now()
	s.dropStaleStock(attempts, now)
	s.stock = stock{append(s.stock.deliveries, deliveries...), changed, ctx.Done()}
	s.startStock(attempts, now)
	s.dropStaleStock(attempts, now)
	return nil
}

func (s *sender) awaitRoom(ctx context.Context, wait time.Duration) {
	var due <-chan time.Time
	if wait > 0 {
		due = time.After(wait)
	}
	select {
	case <-ctx.Done():
	case <-s.changed:
	case <-s.wake:
	case <-due:
	}
}

// readPauses restarts the ramp for a resume. For a whole subscription it does so at the pause too,
// because the receive that is waiting is served the moment it resumes.
func (s *sender) readPauses() {
	stats, err := s.engine.Subscriptions.Stats(s.name)
	if err != nil {
		return
	}
	now := pauses{whole: !stats.PausedAt.IsZero(), classes: len(stats.PausedClasses)}
	s.mu.Lock()
	defer s.mu.Unlock()
	resumed := s.pauses.whole && !now.whole || now.classes < s.pauses.classes
	if resumed || now.whole {
		s.throttle.restartRamp()
	}
	if resumed {
		s.throttle.probeAtOnce()
		wait.Wake(s.wake)
	}
	s.pauses = now
}
