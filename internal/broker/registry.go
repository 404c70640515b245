package broker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/event"
	"waybill/internal/store"
)

// DefaultNamespace is the one used when none is named.
const DefaultNamespace = "default"

// MaxNamespaces bounds the namespaces of one server.
const MaxNamespaces = 1000

// Directory is how doors find namespaces.
type Directory interface {
	// Namespace returns the named namespace, making it on first use. A bad name is ErrInvalid.
	Namespace(ctx context.Context, name string) (*Namespace, error)
	// Peek is Namespace for a read, and creates nothing: for an unknown name it returns a StandIn.
	// That lasts until ctx ends, so ctx should be one request's.
	Peek(ctx context.Context, name string) (*Namespace, error)
	// Namespaces lists those served by this process, by name.
	Namespaces() []*Namespace
}

// Registry is the Directory of a server that owns all its namespaces.
type Registry struct {
	// PrepareStandIn may be set before the first Peek, which passes it to StandIn.
	PrepareStandIn func(context.Context, *Namespace)
	// BeforeDelete, if set, is called before Delete closes a namespace.
	BeforeDelete func(*Namespace)

	opener func(namespace string) store.Opener
	opts   Options
	onOpen func(*Namespace)

	// opening is held while a namespace loads, so that look-ups of the others go on.
	opening sync.Mutex
	closed  bool
	mu      sync.RWMutex
	open    map[string]*Namespace
}

// NewRegistry opens nothing yet: call Namespace for each that exists in the store.
// onOpen, if set, is called once for each namespace, before anyone else can find it. So it must not ask the registry for it.
func NewRegistry(opener func(namespace string) store.Opener, opts Options, onOpen func(*Namespace)) *Registry {
	return &Registry{opener: opener, opts: opts, onOpen: onOpen, open: map[string]*Namespace{}}
}

// Namespace implements Directory.
func (r *Registry) Namespace(ctx context.Context, name string) (*Namespace, error) {
	if n := r.find(name); n != nil {
		return n, nil
	}
	if err := catalog.ValidateName("namespace", name); err != nil {
		return nil, err
	}
	r.opening.Lock()
	defer r.opening.Unlock()
	if n := r.find(name); n != nil {
		return n, nil
	}
	if r.closed {
		return nil, errs.ErrClosed
	}
	if len(r.open) >= MaxNamespaces {
		return nil, event.TooLarge("namespaces", len(r.open)+1, MaxNamespaces)
	}
	n, err := Open(ctx, name, r.opener(name), r.opts)
	if err != nil {
		return nil, err
	}
	if r.onOpen != nil {
		r.onOpen(n)
	}
	r.mu.Lock()
	r.open[name] = n
	r.mu.Unlock()
	return n, nil
}

// Peek implements Directory.
func (r *Registry) Peek(ctx context.Context, name string) (*Namespace, error) {
	if n := r.find(name); n != nil {
		return n, nil
	}
	return StandIn(ctx, name, r.opts, r.PrepareStandIn)
}

func (r *Registry) find(name string) *Namespace {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.open[name]
}

// Namespaces implements Directory.
func (r *Registry) Namespaces() []*Namespace {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.open), func(a, b *Namespace) int { return strings.Compare(a.name, b.name) })
}

// Close closes every namespace.
func (r *Registry) Close() (err error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	r.closed = true
	for _, n := range r.Namespaces() {
		err = errors.Join(err, n.Close())
	}
	return err
}
