package amqp

import (
	"context"
	"errors"
	"slices"

	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/amqp/wire"
)

// A virtual host that does not exist yet can be opened, and is made by the first command that could
// store something. Until then the connection is unattached: it looks for the namespace again at
// each command, and runs the command against a stand-in.

// findNamespace returns a stand-in, which lasts as long as ctx, if the namespace neither exists nor is created.
func (s *Server) findNamespace(ctx context.Context, t *terms, create bool) (ns *broker.Namespace, exists bool, err error) {
	name, err := t.user.Resolve(rabbit.NamespaceOf(t.vhost))
	if err != nil {
		return nil, false, notAllowed.because("access to vhost '%s' refused for user '%s'", t.vhost, t.user.Name)
	}
	directory := s.config.Directory
	if create {
		ns, err = directory.Namespace(ctx, name)
	} else {
		ns, err = directory.Peek(ctx, name)
	}
	if errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrTooLarge) || errors.Is(err, errs.ErrNotFound) {
		err = notAllowed.because("vhost '%s' cannot be used: %v", t.vhost, err)
	}
	if exists = err == nil && (create || slices.Contains(directory.Namespaces(), ns)); exists {
		err = rabbit.FinishPolicies(ctx, ns)
	}
	return ns, exists, err
}

// attach ties the connection to its namespace for good.
func (c *connection) attach(ns *broker.Namespace) {
	c.attached, c.handshake = true, nil
	serving := c.server.whileServing(ns)
	stop := context.AfterFunc(serving, func() { c.abort(context.Cause(serving)) })
	context.AfterFunc(c.ctx, func() { stop() })
	for _, ch := range c.open {
		ch.credit = c.ns.Workers.NewCredit()
		ch.credit.SetLimit(ch.sharedPrefetch)
	}
}

func (ch *channel) commandUnattached(method wire.Method, d *wire.Decoder) error {
	c := ch.conn
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	ns, exists, err := c.server.findNamespace(ctx, &c.terms, needsNamespace(method, *d))
	if elsewhere := ownerToReach(c.socket, err); elsewhere != nil {
		return ch.relocation(elsewhere, method, d.Rest())
	} else if err != nil {
		return err
	}
	c.ns, c.topology.Operator.Namespace = ns, ns
	if exists {
		c.attach(ns)
	}
	return ch.command(method, d)
}

// needsNamespace reports whether a command could leave something in a namespace that has no queues.
func needsNamespace(method wire.Method, d wire.Decoder) bool {
	switch method {
	case wire.BasicPublish, wire.ExchangeDelete, wire.ExchangeBind, wire.ExchangeUnbind, wire.QueueBind, wire.QueueUnbind:
		return true
	case wire.BasicConsume:
		return readFirstName(&d) == replyQueue
	case wire.ExchangeDeclare, wire.QueueDeclare:
		if readFirstName(&d); method == wire.ExchangeDeclare {
			d.ShortBytes()
		}
		passive := d.Flag()
		return !passive
	}
	return false
}
