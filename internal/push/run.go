package push

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"waybill/internal/broker"
)

// Config is what the senders of a server share.
type Config struct {
	Open Opener
	// Grace is how long attempts in flight may go on once their sender stops (default 3 s).
	Grace  time.Duration
	Logger *slog.Logger
}

// Listing subscriptions takes time in proportion to their number. Resting this many times as
// long afterwards keeps a burst of changes among thousands of them from costing a core.
const (
	restFactor = 20
	maxRest    = 250 * time.Millisecond
)

// Run keeps one sender for each push subscription of the namespace. It returns when ctx has ended
// and the senders have stopped; close the namespace only then.
func Run(ctx context.Context, ns *broker.Namespace, config Config) {
	config.Grace = cmp.Or(config.Grace, 3*time.Second)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	crew := crew{ns: ns, config: config, senders: map[string]runningSender{}}
	defer crew.running.Wait()

	for {
		changed, began := ns.Changed(), time.Now()
		var retry <-chan time.Time
		if err := crew.match(ctx); err != nil {
			retry = time.After(errorPause)
		}
		rested := time.After(min(restFactor*time.Since(began), maxRest))

		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
		<-rested
	}
}

type crew struct {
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
func (c *crew) match(ctx context.Context) error {
	subscriptions, err := c.ns.Subscriptions()
	if err != nil {
		return err
	}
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
		if stats, err := c.ns.Stats(name); err == nil {
			s.notePauses(&stats)
		}
		if !running {
			var senderCtx context.Context
			senderCtx, s.stop = context.WithCancel(ctx)
			c.senders[name] = s
			c.running.Go(func() { s.run(senderCtx) })
		}
	}
	return nil
}
