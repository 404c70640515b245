package push

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/base/wait"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/delivery"
	"waybill/internal/buffers"
	"waybill/internal/core/ledger"
)

// Engine is what pushing needs of a namespace and of its parts.
type Engine struct {
	Namespace interface {
		Name() string
		Changed() <-chan struct{}
	}
	Subscriptions interface {
		Pushed() (map[uint32]string, error)
		Settings(name string) (catalog.Subscription, error)
		Stats(name string) (delivery.Stats, error)
		SetBreaker(name string, open bool)
	}
	Workers interface {
		Receive(ctx context.Context, name string, opts delivery.ReceiveOptions) ([]delivery.Delivery, error)
		BeginSettle(ctx context.Context, name string, outcome ledger.Outcome, receipts ...delivery.Receipt) ([]ledger.Verdict, *commit.Commit, error)
	}
}

// Config is what the senders of a server share.
type Config struct {
	Open Opener
	// Grace is how long attempts in flight may go on once their sender stops (default 3 s).
	Grace  time.Duration
	Logger *slog.Logger
	// Buffers, if set, is the budget for large bodies.
	Buffers *buffers.Budget
}

// restPerSubscription is about twenty times what it takes to list one. Resting so long after each
// listing keeps ceaseless changes, among any number of push subscriptions, to a small part of a core.
const restPerSubscription = 25 * time.Microsecond

// Run keeps one sender for each push subscription of the namespace. It returns when ctx has ended
// and the senders have stopped; close the namespace only then.
func Run(ctx context.Context, engine Engine, config Config) {
	config.Grace = cmp.Or(config.Grace, 3*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	supervisor := supervisor{engine: engine, config: config, senders: map[uint32]runningSender{}}
	defer supervisor.running.Wait()

	for {
		changed := engine.Namespace.Changed()
		var retry <-chan time.Time
		pushed, err := engine.Subscriptions.Pushed()
		if err == nil {
			supervisor.match(ctx, pushed)
		} else {
			retry = time.After(errorPause)
		}

		if !wait.Sleep(ctx, time.Duration(len(pushed))*restPerSubscription) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
	}
}

type supervisor struct {
	engine  Engine
	config  Config
	senders map[uint32]runningSender
	running sync.WaitGroup
}

type runningSender struct {
	*sender
	stop context.CancelFunc
}

// match starts and stops senders to match the subscriptions. One that is made again under the same name has a new ID.
func (c *supervisor) match(ctx context.Context, pushed map[uint32]string) {
	for id, s := range c.senders {
		if pushed[id] != s.name {
			s.stop()
			delete(c.senders, id)
		}
	}
	for id, name := range pushed {
		if s, running := c.senders[id]; running {
			s.readPauses()
			continue
		}
		s := newSender(c.engine, name, c.config)
		s.readPauses()
		senderCtx, stop := context.WithCancel(ctx)
		c.senders[id] = runningSender{s, stop}
		c.running.Go(func() { s.run(senderCtx) })
	}
}
