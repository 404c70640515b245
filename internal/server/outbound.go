package server

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"waybill/internal/bridge"
	"waybill/internal/bridge/kafka"
	"waybill/internal/bridge/outbox"
	"waybill/internal/bridge/rabbitmq"
	"waybill/internal/bridge/sqs"
	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/core/ledger"
	"waybill/internal/event"
	"waybill/internal/push"
)

// PushSettings is the push section of the settings file.
type PushSettings struct {
	// Allow lists the private ranges and addresses that a server on a network may push to, or read a source from.
	Allow []string `yaml:"allow"`
	// Proxy is the URL of the proxy for pushes over HTTP and their tokens, and NoProxy the hosts that are reached without it.
	Proxy   string   `yaml:"proxy"`
	NoProxy []string `yaml:"no_proxy"`
}

// Validate is called when the file is read.
func (p PushSettings) Validate() error {
	_, err := p.guard()
	return err
}

func (p PushSettings) guard() (guard push.Guard, err error) {
	if guard.Allow, err = p.ranges(); err == nil {
		guard.Proxy, err = push.ParseProxy(p.Proxy, p.NoProxy)
	}
	return guard, err
}

func (p PushSettings) ranges() ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(p.Allow))
	for i, text := range p.Allow {
		if address, err := netip.ParseAddr(text); err == nil {
			ranges[i] = netip.PrefixFrom(address, address.BitLen())
		} else if ranges[i], err = netip.ParsePrefix(text); err != nil {
			return nil, fmt.Errorf("allow: %q is not an address, or a range such as 10.0.0.0/8", text)
		}
	}
	return ranges, nil
}

func (s *Server) dialGuard() (push.Guard, error) {
	guard, err := s.Settings.Push.guard()
	guard.AllowPrivate = s.LoopbackOnly()
	return guard, err
}

const maxPushGrace = 3 * time.Second

func (s *Server) pusher(to destinations) namespaceWorker {
	return func(ctx context.Context, ns *broker.Namespace) {
		config := push.Config{Open: to.opener(ns), Grace: min(maxPushGrace, s.Settings.ShutdownTimeout/2), Buffers: s.memory.buffers, Logger: s.Logger}
		push.Run(ctx, push.Engine{Namespace: ns, Subscriptions: ns.Subscriptions, Workers: ns.Workers}, config)
	}
}

const bridgeDialTimeout = 10 * time.Second

// sourceReaders is by kind.
func sourceReaders(identity *sqs.Identity) map[string]bridge.Reader {
	return map[string]bridge.Reader{"kafka": kafka.Read, "rabbitmq": rabbitmq.Read, "sqs": identity.Read, "outbox": outbox.Read}
}

// destinations opens every kind of push.
type destinations struct {
	guard    push.Guard
	identity *sqs.Identity
	composer func(*broker.Namespace, catalog.Subscription) push.Composer
}

func (d destinations) opener(ns *broker.Namespace) push.Opener {
	http, dial := push.HTTP(d.guard, nil), guardedDial(d.guard)
	open := func(subscription catalog.Subscription) (push.Destination, error) {
		switch p := subscription.Push; {
		case p.Kafka != nil:
			return kafka.Open(subscription, dial)
		case p.RabbitMQ != nil:
			return rabbitmq.Open(subscription, dial)
		case p.SQS != nil:
			return d.identity.Open(ns.Name(), subscription, dial)
		}
		return http(subscription)
	}
	return push.Composing(open, func(subscription catalog.Subscription) push.Composer {
		if sns := d.composer(ns, subscription); sns != nil {
			return sns
		}
		return push.Transforming(subscription.Push)
	})
}

// sendOnce is an admin.Pusher.
func (d destinations) sendOnce(ctx context.Context, ns *broker.Namespace, subscription catalog.Subscription, e *event.Event) ledger.Outcome {
	return d.opener(ns).SendOnce(ctx, subscription, e)
}

// guardedDial holds bridges to the addresses that push may reach.
func guardedDial(guard push.Guard) bridge.Dial {
	return (&net.Dialer{Timeout: bridgeDialTimeout, Control: guard.Control}).DialContext
}
