package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/event"
)

// BatchBytes is about what one commit takes. A reader gains nothing by gathering more.
const BatchBytes = 4 << 20

// Message is one thing that a reader has read.
type Message struct {
	// Event's DedupKey is what keeps a message that is read twice from being published twice.
	Event event.Event
	// Position says where it is upstream, for whoever finds it set aside. Offset, if set, completes
	// it, which spares a quick reader the making of a text for each message.
	Position string
	Offset   *int64
	// Unfit, if set, is why the reader could make no proper event of it.
	Unfit error
}

func (m *Message) position() string {
	if m.Offset == nil {
		return m.Position
	}
	return fmt.Sprintf("%s offset %d", m.Position, *m.Offset)
}

func (m *Message) fault() error {
	if m.Unfit == nil && (m.Event.Delay < 0 || m.Event.TTL < 0) {
		return errors.New("its delay or TTL is negative")
	}
	return cmp.Or(m.Unfit, m.Event.CheckLimits())
}

// These are what a sink needs of a namespace and of its parts.
type (
	publisher interface {
		Name() string
		Now() time.Time
		PublishFootprint(topic string, events int) int
		Begin(ctx context.Context, step broker.Step) ([]broker.Placement, *commit.Commit, error)
	}
	topicCatalog interface {
		Get(name string) (catalog.Topic, error)
		Put(ctx context.Context, name string, edit func(t *catalog.Topic, exists bool) error) (catalog.Topic, error)
	}
	documentStore interface {
		Get(ctx context.Context, kind, name string) ([]byte, error)
		Put(ctx context.Context, docs ...documents.Document) error
	}
)

// Sink is where a reader puts messages, and says how it is doing. It may be used concurrently.
type Sink struct {
	ns        publisher
	topics    topicCatalog
	documents documentStore
	source    Source
	logger    *slog.Logger
	buffers   *buffers.Budget
	// committed is set by the first commit that succeeds.
	committed atomic.Bool
	// held counts the calls that are waiting for the namespace to take their messages.
	held atomic.Int32

	// settingAside is held across a change of the stored tally, and is taken before mu.
	settingAside sync.Mutex
	mu           sync.Mutex
	status       Status
}

// NewSink returns the sink of a valid source. A nil logger discards.
func NewSink(ns *broker.Namespace, source Source, logger *slog.Logger) *Sink {
	k := &Sink{
		ns: ns, topics: ns.Topics, documents: ns.Documents, source: source, status: Status{State: Connecting, Since: ns.Now()},
		logger: cmp.Or(logger, slog.New(slog.DiscardHandler)).With("namespace", ns.Name(), "source", source.Name),
	}
	if source.Paused {
		k.status.State = Paused
	}
	return k
}

// Namespace is the name of the source's namespace.
func (k *Sink) Namespace() string { return k.ns.Name() }

// Store publishes the messages in order, sets aside those that Waybill cannot take, and returns
// nil once all that is durable. It waits while the namespace refuses publishes or its commits
// fail, which is the back-pressure. After an error, any number of the first messages may have been
// stored. The messages' slices become the broker's; the slice of messages stays the caller's.
//
// A commit that has begun is awaited even if ctx ends, so that a reader that is being stopped can
// still tell upstream.
func (k *Sink) Store(ctx context.Context, messages []Message) error {
	_, err := k.StoreSome(ctx, messages)
	return err
}

// StoreSome is Store that also counts the first messages that are known to be durable.
func (k *Sink) StoreSome(ctx context.Context, messages []Message) (stored int, _ error) {
	return k.storeWith(ctx, messages, func(int, int) []Checkpoint { return nil })
}

// storeWith adds to each commit, of messages[from:to], what reached returns for them.
func (k *Sink) storeWith(ctx context.Context, messages []Message, reached func(from, to int) []Checkpoint) (stored int, _ error) {
	most := broker.MaxPublishEvents
	for from := 0; from < len(messages); {
		run := messages[from:][:publishable(messages[from:], most)]
		to := from + max(len(run), 1)
		checkpoints := k.checkpointDocuments(reached(from, to))
		var err error
		if len(run) == 0 {
			err = k.setAside(ctx, &messages[from], checkpoints)
		} else {
			err = k.publish(ctx, k.writeOf(run, checkpoints))
		}
		switch {
		case errors.Is(err, errs.ErrTooLarge) && len(run) > 1:
			most = len(run) / 2 // They reach too many subscriptions for one commit.
		case errors.Is(err, errs.ErrNoKey) && len(run) > 0:
			k.markKeyless(run)
		case err != nil:
			return from, fmt.Errorf("publish to %s: %w", k.source.Topic, err)
		default:
			from = to
		}
	}
	return len(messages), nil
}

// markKeyless has the messages set aside that a compacted topic refuses.
func (k *Sink) markKeyless(run []Message) {
	compacted := catalog.Topic{Name: k.source.Topic, Compact: true}
	for i := range run {
		run[i].Unfit = compacted.CheckKey(&run[i].Event)
	}
}

// publishable counts the leading messages that are fit, and fit one commit.
func publishable(messages []Message, most int) (count int) {
	for bytes := 0; count < min(len(messages), most) && bytes < 2*BatchBytes && messages[count].fault() == nil; count++ {
		bytes += messages[count].Event.Size()
	}
	return count
}

// publish finishes a write of messages, and counts them.
func (k *Sink) publish(ctx context.Context, w *write) error {
	if err := k.finish(ctx, w); err != nil {
		return err
	}
	duplicates := len(lists.Filter(w.placements, func(p broker.Placement) bool { return p.Duplicate }))
	k.count(len(w.placements)-duplicates, duplicates)
	return nil
}
