package bridge

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"sync"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/buffers"
	"waybill/internal/event"
)

// MaxSources bounds the sources of one namespace.
const MaxSources = 1000

// The kinds of document that this package keeps.
const (
	sourceKind     = "source"
	tallyKind      = "source-set-aside"
	checkpointKind = "source-checkpoint"
	markKind       = "source-last-commit"
)

// Dial is the only way that a bridge may connect, because it holds the guard on addresses.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Reader connects to a source and reads into the sink until ctx ends or something fails. It is
// then called again, after a backoff, so it need not reconnect. It tells upstream that a message
// is taken only once the sink has said that it is stored. Its error is shown to operators.
type Reader func(ctx context.Context, source Source, sink *Sink, dial Dial) error

// Sources is the sources of every namespace of a server. The zero value stores them; to Run
// them, it needs its fields.
type Sources struct {
	// Readers is by kind.
	Readers map[string]Reader
	Dial    Dial
	Logger  *slog.Logger
	// Buffers, if set, is the budget that their commits share with the doors.
	Buffers *buffers.Budget
	// IsOff says that Run will not be called, so that every source shows as paused.
	IsOff bool

	supervisors sync.Map // a namespace's name -> *supervisor
}

// List returns a namespace's sources, by name.
func (*Sources) List(ctx context.Context, ns *broker.Namespace) ([]Source, error) {
	docs, err := ns.Documents.List(ctx, documents.Query{Kind: sourceKind})
	all := make([]Source, len(docs))
	for i := 0; i < len(docs) && err == nil; i++ {
		all[i], err = decodeSource(docs[i].Name, docs[i].Value)
	}
	return all, err
}

// Get returns one source, or errs.ErrNotFound.
func (*Sources) Get(ctx context.Context, ns *broker.Namespace, name string) (Source, error) {
	value, err := ns.Documents.Get(ctx, sourceKind, name)
	if err != nil {
		return Source{}, err
	}
	if value == nil {
		return Source{}, fmt.Errorf("source %q %w", name, errs.ErrNotFound)
	}
	return decodeSource(name, value)
}

func decodeSource(name string, value []byte) (source Source, err error) {
	if json.Unmarshal(value, &source) != nil || source.Upstream() == nil {
		return source, fmt.Errorf("%w: the settings of source %q cannot be read", errs.ErrDamaged, name)
	}
	return source, nil
}

// Put creates or changes a source. edit replaces the kind's settings, and never changes them in place.
// Once Put returns, nothing is read under the old settings.
func (s *Sources) Put(ctx context.Context, ns *broker.Namespace, name string, edit func(source *Source, exists bool) error) (Source, error) {
	c, unlock := s.lockSupervisor(ns.Name())
	defer unlock()

	all, err := s.List(ctx, ns)
	if err != nil {
		return Source{}, err
	}
	was, exists := Source{Name: name, CreatedAt: ns.Now().UTC()}, false
	if i := slices.IndexFunc(all, func(other Source) bool { return other.Name == name }); i >= 0 {
		was, exists = all[i], true
	}
	source := was
	if err := edit(&source, exists); err != nil {
		return source, err
	}
	source.Name, source.CreatedAt = name, was.CreatedAt
	if err := source.Preflight(was, exists); err != nil {
		return source, err
	}
	if !exists && len(all) >= MaxSources {
		return source, event.TooLarge("sources", len(all)+1, MaxSources)
	}
	if source.Topic != was.Topic {
		if _, err := ns.Topics.Settings(source.Topic); err != nil {
			return source, err
		}
	}
	if reflect.DeepEqual(source, was) {
		return source, nil
	}
	value, err := json.Marshal(source)
	if err != nil {
		return source, err
	}
	return source, c.rewrite(name, func() (err error) {
		var docs []documents.Document
		if scope := source.checkpointScope(ns.Name()); exists && scope != was.checkpointScope(ns.Name()) {
			if docs, err = s.unneededCheckpoints(ctx, ns, name, scope); err != nil {
				return err
			}
		}
		return ns.Documents.Put(ctx, append(docs, documents.Document{Kind: sourceKind, Name: name, Value: value})...)
	})
}

// Delete stops a source and forgets it. What is upstream stays there.
func (s *Sources) Delete(ctx context.Context, ns *broker.Namespace, name string) error {
	c, unlock := s.lockSupervisor(ns.Name())
	defer unlock()
	if _, err := s.Get(ctx, ns, name); err != nil {
		return err
	}
	return c.rewrite(name, func() error {
		docs, err := s.unneededCheckpoints(ctx, ns, name, "")
		if err != nil {
			return err
		}
		for _, kind := range []string{sourceKind, tallyKind, markKind} {
			docs = append(docs, documents.Document{Kind: kind, Name: name})
		}
		return ns.Documents.Put(ctx, docs...)
	})
}
