package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/internal/bridge"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
	"waybill/internal/core/ledger"
	"waybill/internal/protocol/remote"
	"waybill/internal/push"
)

const (
	// Of a header frame, this much is kept for the properties.
	reservedFrameBytes = 2048
	defaultFrameBytes  = 128 << 10
)

var (
	errUnroutable = errors.New("no queue is bound to take it")
	errNacked     = errors.New("RabbitMQ did not take it, as when a queue is at its length limit")
)

// destination gives each attempt a channel to itself. A returned message, and an error that
// closes the channel, can then belong to only that attempt.
type destination struct {
	subscription string
	settings     *remote.RabbitMQExchange
	dial         bridge.Dial
	slots        int
	// current holds the link, or nil before the first. Taking it out is the right to replace it.
	current chan *link
	// The last failure to connect is also that of the attempts that were waiting for it.
	failure  error
	failedAt time.Time
}

type link struct {
	*connection
	idle chan *lane
}

// lane is a channel in confirm mode.
type lane struct {
	*amqp.Channel
	returned chan amqp.Return
	closed   chan *amqp.Error
}

// Open makes the destination of a subscription that is pushed to RabbitMQ.
func Open(subscription catalog.Subscription, dial bridge.Dial) (push.Destination, error) {
	d := &destination{
		subscription: subscription.Name, settings: subscription.Push.RabbitMQ, dial: dial,
		slots: subscription.Push.Slots(), current: make(chan *link, 1),
	}
	d.current <- nil
	return d, nil
}

func (d *destination) Close() {
	if l := <-d.current; l != nil {
		l.close()
	}
}

func (d *destination) Send(ctx context.Context, delivery *delivery.Delivery) ledger.Outcome {
	routingKey := cmp.Or(d.settings.RoutingKey, delivery.Event.Type)
	if len(routingKey) > remote.MaxAMQPNameBytes || !utf8.ValidString(routingKey) {
		return push.Refused(ledger.InvalidPayload, errors.New("the event's type cannot be a routing key, which is up to 255 bytes of UTF-8"))
	}
	l, err := d.link(ctx)
	if err != nil {
		return outcomeOf(ctx, err)
	}
	// Cutting the connection also keeps an attempt that has timed out from arriving much later.
	defer context.AfterFunc(ctx, l.abort)()
	room := cmp.Or(l.Config.FrameSize, defaultFrameBytes) - reservedFrameBytes
	err = l.publish(d.settings.Exchange, routingKey, publishingOf(d.subscription, delivery, routingKey == delivery.Event.Type, room))
	if alarm := l.blockedBy.Load(); err != nil && alarm != nil {
		return push.Refused(ledger.Unavailable, fmt.Errorf("RabbitMQ is blocking publishers: %s", *alarm))
	}
	return outcomeOf(ctx, err)
}

func (d *destination) link(ctx context.Context) (*link, error) {
	var l *link
	began := time.Now()
	select {
	case l = <-d.current:
		defer func() { d.current <- l }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l == nil || l.IsClosed() {
		if d.failedAt.After(began) {
			return nil, d.failure
		}
		conn, err := connect(ctx, &d.settings.RabbitMQ, "waybill subscription "+d.subscription, d.dial, nil)
		if err != nil {
			d.failure, d.failedAt = err, time.Now()
			return nil, err
		}
		l = &link{connection: conn, idle: make(chan *lane, d.slots)}
	}
	return l, nil
}

func (l *link) publish(exchange, routingKey string, message amqp.Publishing) error {
	lane, err := l.lane()
	if err != nil {
		return err
	}
	const mandatory, immediate = true, false
	confirmation, err := lane.PublishWithDeferredConfirm(exchange, routingKey, mandatory, immediate, message)
	if err != nil {
		return whyClosed(lane.closed, err)
	}
	taken := confirmation.Wait()
	if !taken && lane.IsClosed() {
		return whyClosed(lane.closed, amqp.ErrClosed)
	}
	defer l.release(lane)
	// A return comes before its confirm.
	if len(lane.returned) > 0 {
		returned := <-lane.returned
		return fmt.Errorf("%s for routing key %q: %w", returned.ReplyText, routingKey, errUnroutable)
	}
	if !taken {
		return errNacked
	}
	return nil
}

func (l *link) lane() (*lane, error) {
	select {
	case lane := <-l.idle:
		return lane, nil
	default:
	}
	channel, err := l.Channel()
	if err != nil {
		return nil, err
	}
	return &lane{
		Channel: channel, returned: channel.NotifyReturn(make(chan amqp.Return, 1)), closed: channel.NotifyClose(make(chan *amqp.Error, 1)),
	}, channel.Confirm(false)
}

func (l *link) release(lane *lane) {
	select {
	case l.idle <- lane:
	default:
		_ = lane.Close()
	}
}

func outcomeOf(ctx context.Context, err error) ledger.Outcome {
	if err == nil {
		return ledger.Outcome{Action: ledger.Ack}
	}
	if errors.Is(err, errUnroutable) {
		return push.Refused(ledger.Rejected, err)
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && ctx.Err() == nil {
		switch refusal.Code {
		case amqp.AccessRefused, amqp.NotAllowed:
			return push.Refused(ledger.Auth, err)
		case amqp.NotFound:
			return push.Refused(ledger.Rejected, err)
		case amqp.PreconditionFailed, amqp.ContentTooLarge:
			return push.Refused(ledger.InvalidPayload, err)
		}
	}
	return push.Failed(ctx, err)
}
