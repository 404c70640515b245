package push

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
)

// Config is what the senders of a server share.
type Config struct {
	Open Opener
	// Grace is how long attempts in flight may go on once their sender stops (default 3 s).
	Grace  time.Duration
	Logger *slog.Logger
}

// restPerSubscription is about twenty times what it takes to list one. Resting so long after each
// listing keeps ceaseless changes, among any number of subscriptions, to a small part of a core.
const restPerSubscription = 25 * time.Microsecond

// Run keeps one sender for each push subscription of the namespace. It returns when ctx has ended
// and the senders have stopped; close the namespace only then.
func Run(ctx context.Context, ns *broker.Namespace, config Config) {
	config.Grace = cmp.Or(config.Grace, 3*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	supervisor := supervisor{ns: ns, config: config, senders: map[string]runningSender{}}
	defer supervisor.running.Wait()

	for {
		changed := ns.Changed()
		var retry <-chan time.Time
		subscriptions, err := ns.Subscriptions.List()
		if err == nil {
			supervisor.match(ctx, subscriptions)
		} else {
			retry = time.After(errorPause)
		}

		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(len(subscriptions)) * restPerSubscription):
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
	ns      *broker.Namespace
	config  Config
	senders map[string]runningSender
	running sync.WaitGroup
}

type runningSender struct {
	*sender
	id   uint32
	stop context.CancelFunc
}

// match starts and stops senders to match the subscriptions.
func (c *supervisor) match(ctx context.Context, subscriptions []catalog.Subscription) {
	pushed := map[string]uint32{}
	for i := range subscriptions {
		if s := &subscriptions[i]; s.Push != nil {
			pushed[s.Name] = s.ID
		}
	}

	for name, s := range c.senders {
		if id, ok := pushed[name]; !ok || id != s.id {
			s.stop()
			delete(c.senders, name)
		}
	}
	for name, id := range pushed {
		s, running := c.senders[name]
		if !running {
			s = runningSender{sender: newSender(c.ns, name, c.config), id: id}
		}
		if stats, err := c.ns.Subscriptions.Stats(name); err == nil {
			s.notePauses(&stats)
		}
		if !running {
			var senderCtx context.Context
			senderCtx, s.stop = context.WithCancel(ctx)
			c.senders[name] = s
			c.running.Go(func() { s.run(senderCtx) })
		}
	}
}
