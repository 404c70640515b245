package rabbit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
)

// putsAtOnce is how many queues and exchanges may share a commit while a policy is applied.
const putsAtOnce = 128

// FinishPolicies returns once any change of policy that a crash or a failure of the store cut
// short has reached every queue and exchange. It costs next to nothing when there is none.
func FinishPolicies(ctx context.Context, ns *broker.Namespace) error {
	return withRules(ctx, ns, func(*rules) error { return nil })
}

// RunPolicies does FinishPolicies until ctx ends, so that it does not wait for a client.
func RunPolicies(ctx context.Context, ns *broker.Namespace) {
	for {
		changed := ns.Changed()
		// A reload, which is what follows a failure, counts as a change. Clients are told any other error.
		_ = FinishPolicies(ctx, ns)
		if !wait.For(ctx, changed) {
			return
		}
	}
}

// apply brings in line all that the named policies are in effect on, or match, and then notes
// that it has. It can be repeated.
func (r *rules) apply(ctx context.Context, ns *broker.Namespace, names []string) error {
	if len(names) == 0 {
		return nil
	}
	topics, err := ns.Topics.List()
	if err != nil {
		return err
	}
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return err
	}
	changed := rules{policies: slices.DeleteFunc(slices.Clone(r.policies), func(p *policy) bool { return !slices.Contains(names, p.Name) })}
	isStale := func(name, kind string, notes map[string]string) bool {
		concerned := kind != "" && (slices.Contains(names, notes[notePolicy]) || changed.policyFor(name, kind) != nil)
		return concerned && !maps.Equal(notes, withPolicy(notes, r.policyFor(name, kind)))
	}
	puts, putting := errgroup.WithContext(ctx)
	puts.SetLimit(putsAtOnce)
	for i := 0; i < len(topics) && putting.Err() == nil; i++ {
		if t := &topics[i]; isStale(strings.TrimPrefix(t.Name, streamPrefix), kindOfTopic(t), t.Notes) {
			puts.Go(func() error { return r.applyToTopic(ctx, ns, t.Name) })
		}
	}
	for i := 0; i < len(subscriptions) && putting.Err() == nil; i++ {
		if s := &subscriptions[i]; isStale(s.Name, queueType(s), s.Notes) {
			puts.Go(func() error { return r.applyToSubscription(ctx, ns, s.Name) })
		}
	}
	if err := errors.Join(puts.Wait(), ctx.Err()); err != nil {
		return err
	}
	done := make([]documents.Document, len(names))
	for i, name := range names {
		done[i] = documents.Document{Kind: documentKind, Name: applyingDocument + name}
	}
	return ns.Documents.Put(ctx, done...)
}

// kindOfTopic is empty for a topic of another door, which policies leave alone. An exchange of the
// first release has no mark, but is known by its arguments, or by keeping nothing.
func kindOfTopic(t *catalog.Topic) string {
	if strings.HasPrefix(t.Name, streamPrefix) {
		return t.Notes[notePrefix+argQueueType]
	}
	for note := range t.Notes {
		if strings.HasPrefix(note, notePrefix) {
			return anExchange
		}
	}
	if t.Retention.Age == 0 && len(t.Notes) == 0 {
		return anExchange
	}
	return ""
}

func (r *rules) applyToTopic(ctx context.Context, ns *broker.Namespace, name string) error {
	_, err := ns.Topics.PutSettings(ctx, name, func(t *catalog.Topic, exists bool) error {
		switch kind := kindOfTopic(t); {
		case !exists || kind == "":
			return errs.ErrNotFound
		case kind == stream:
			r.shapeStream(t)
		default:
			r.shapeExchange(t)
		}
		return nil
	})
	return unlessRefused(err)
}

func (r *rules) applyToSubscription(ctx context.Context, ns *broker.Namespace, name string) error {
	_, err := ns.Subscriptions.PutSettings(ctx, name, func(s *catalog.Subscription, exists bool) error {
		if !exists || queueType(s) == "" {
			return errs.ErrNotFound
		}
		q := queueSettings{Subscription: *s}
		r.shapeQueue(&q)
		*s = q.Subscription
		return nil
	})
	return unlessRefused(err)
}

// unlessRefused passes over what has gone, or has no room in its settings and so goes on showing its
// old policy. Trying again would not help, and would keep every client from the virtual host.
func unlessRefused(err error) error {
	if _, refused := RefusalOf(err); refused {
		return nil
	}
	return err
}
