package rabbit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

// A virtual host's rules are documents of one kind. These names are stored.
const (
	documentKind     = "rabbitmq"
	metadataDocument = "vhost"
	// policyDocument and a name hold a policy. applyingDocument and that name are stored in the same
	// commit as each change to it, and stay until the change has reached every queue and exchange.
	policyDocument   = "policy "
	applyingDocument = "applying "
)

// rules are what shapes a virtual host's declarations. They are replaced, never changed.
type rules struct {
	metadata Metadata
	// policies are by falling priority, and then by name.
	policies []*policy
}

// rulebook is a namespace's copy of its rules, which all the doors share.
type rulebook struct {
	// changing admits one load or change at a time, and is taken first.
	changing sync.Mutex
	// mu is held shared for the whole of a declaration. So a change of policy either finds the new
	// queue, or was there when the queue was made.
	mu sync.RWMutex
	// rules is nil if they must be read again. reloads is the namespace's count when they were read.
	rules   *rules
	reloads int64
}

// withRules runs use, which must not call it again, while the rules cannot change.
func (v Vhost) withRules(ctx context.Context, use func(*rules) error) error {
	return withRules(ctx, v.ns(), use)
}

func withRules(ctx context.Context, ns *broker.Namespace, use func(*rules) error) error {
	book := broker.Shared[rulebook](ns)
	for {
		if book.mu.RLock(); book.isCurrent(ns) {
			defer book.mu.RUnlock()
			return use(book.rules)
		}
		book.mu.RUnlock()
		if err := book.change(ctx, ns, func(rules) error { return nil }); err != nil {
			return err
		}
	}
}

// isCurrent needs either mutex.
func (b *rulebook) isCurrent(ns *broker.Namespace) bool {
	return b.rules != nil && b.reloads == ns.Stats().Reloads
}

func (b *rulebook) set(r *rules, reloads int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rules, b.reloads = r, reloads
}

// change gives edit the stored rules, once they are in effect everywhere.
func (b *rulebook) change(ctx context.Context, ns *broker.Namespace, edit func(rules) error) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	if !b.isCurrent(ns) {
		reloads := ns.Stats().Reloads
		docs, err := ns.Documents.List(ctx, documents.Query{Kind: documentKind})
		if err != nil {
			return err
		}
		r, applying, err := decodeRules(docs)
		if err == nil {
			err = r.apply(ctx, ns, applying)
		}
		if err != nil {
			return err
		}
		b.set(r, reloads)
	}
	return edit(*b.rules)
}

// store is for change's edit. It commits docs, which make the stored rules equal r, calls record,
// and then applies the named policies. If it fails, whoever next needs the rules finishes the work.
func (b *rulebook) store(ctx context.Context, ns *broker.Namespace, r rules, docs []documents.Document, policies []string, record func()) error {
	ctx = context.WithoutCancel(ctx)
	for _, name := range policies {
		docs = append(docs, documents.Document{Kind: documentKind, Name: applyingDocument + name, Value: []byte("{}")})
	}
	err := ns.Documents.Put(ctx, docs...)
	if err == nil {
		b.set(&r, b.reloads)
		record()
		err = r.apply(ctx, ns, policies)
	}
	if err != nil {
		b.set(nil, 0)
	}
	return err
}

func decodeRules(docs []documents.Document) (r *rules, applying []string, err error) {
	r = &rules{}
	byName := map[string]*policy{}
	for _, doc := range docs {
		if name, found := strings.CutPrefix(doc.Name, applyingDocument); found {
			applying = append(applying, name)
		} else if doc.Name == metadataDocument {
			err = json.Unmarshal(doc.Value, &r.metadata)
		} else {
			var def PolicyDefinition
			if err = decodeJSON(doc.Value, &def); err == nil {
				byName[def.Name], err = newPolicy(def)
			}
		}
		if err != nil {
			return nil, nil, errs.Damaged("RabbitMQ's %s: %v", doc.Name, err)
		}
	}
	r.setPolicies(byName)
	return r, applying, nil
}

// CheckDocuments verifies the rules in a store that nothing is writing to.
func CheckDocuments(ctx context.Context, stored documents.Stored) error {
	docs, err := stored.List(ctx, documents.Query{Kind: documentKind})
	if err == nil {
		_, _, err = decodeRules(docs)
	}
	return err
}

func (r *rules) policiesByName() map[string]*policy {
	byName := make(map[string]*policy, len(r.policies))
	for _, p := range r.policies {
		byName[p.Name] = p
	}
	return byName
}

func (r *rules) setPolicies(byName map[string]*policy) {
	r.policies = slices.SortedFunc(maps.Values(byName), func(a, b *policy) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), strings.Compare(a.Name, b.Name))
	})
}

func (p *policy) equals(other *policy) bool {
	return other != nil && bytes.Equal(p.encoded, other.encoded)
}
