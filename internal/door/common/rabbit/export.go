package rabbit

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// Export gives the definitions that Import would make the same virtual host of. Like RabbitMQ, it
// leaves out exclusive queues and the exchanges that every virtual host has. It also leaves out the
// bindings that only another door can make, which an import would turn into different ones.
func (v Vhost) Export(ctx context.Context) (*Definitions, error) {
	metadata, metadataErr := v.Metadata(ctx)
	policies, policiesErr := v.Policies(ctx)
	exchanges, exchangesErr := v.Exchanges(ctx)
	queues, queuesErr := v.Queues()
	bindings, bindingsErr := v.Bindings()
	if err := cmp.Or(metadataErr, policiesErr, exchangesErr, queuesErr, bindingsErr); err != nil {
		return nil, err
	}
	defs := &Definitions{Vhosts: []VhostDefinition{{v.Name, metadata}}, Policies: policies, Exchanges: []ExchangeDefinition{}, Queues: []QueueDefinition{}}
	for _, e := range exchanges {
		if e.Name != "" && !strings.HasPrefix(e.Name, reservedPrefix) && !v.ns().Reserves(e.Name) {
			arguments := e.Arguments()
			exchangeArguments.updateAdditions(arguments, e.Topic)
			defs.Exchanges = append(defs.Exchanges, ExchangeDefinition{QueueDefinition{v.Name, e.Name, e.Type(), new(e.Durable()), e.AutoDelete, arguments}, e.Internal})
		}
	}
	exported := map[string]bool{}
	for _, q := range queues {
		// A queue that the server named cannot be declared again.
		if exported[q.Name] = q.Owner == "" && !q.ShareGroup && !strings.HasPrefix(q.Name, reservedPrefix); exported[q.Name] {
			defs.Queues = append(defs.Queues, QueueDefinition{v.Name, q.Name, q.Type(), new(q.Durable()), q.AutoDelete, q.currentArguments()})
		}
	}
	defs.Bindings = slices.DeleteFunc(bindings, func(b BindingDefinition) bool {
		return b.DestinationType == toQueue && !exported[b.Destination] || !b.stored.Exact
	})
	return defs, nil
}

// currentArguments has the values that a later declaration, or another door, may have changed.
func (q *Queue) currentArguments() map[string]any {
	arguments := q.Arguments()
	if !q.IsStream {
		queueArguments.updateAdditions(arguments, queueSettings{Subscription: q.Subscription})
	}
	if timeout := q.ownTimeout(); timeout > 0 {
		arguments[argConsumerTimeout] = timeout.Milliseconds()
	}
	return arguments
}
