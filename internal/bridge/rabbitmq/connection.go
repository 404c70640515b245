// Package rabbitmq reads from and pushes to RabbitMQ, over AMQP 0-9-1.
package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"waybill/internal/bridge"
	"waybill/internal/protocol/remote"
)

const (
	connectTimeout = 15 * time.Second
	closeTimeout   = 2 * time.Second
	securePort     = "5671"
)

// connection keeps its socket, because the library's calls take no context: closing the socket
// is the only way to end one that RabbitMQ does not answer.
type connection struct {
	*amqp.Connection
	socket net.Conn
	// blockedBy is the alarm for which RabbitMQ has stopped reading, if it has.
	blockedBy atomic.Pointer[string]
}

// connect has the library read through incoming, if that is set. It must come above TLS, so the
// library is given a plain URL and a connection that is already secure.
func connect(ctx context.Context, settings *remote.RabbitMQ, name string, dial bridge.Dial, incoming *screen) (*connection, error) {
	tlsConfig, err := settings.TLS.Config()
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(settings.URL)
	if err != nil {
		return nil, errors.New("rabbitmq.url is not a URL")
	}
	secure := u.Scheme == "amqps"
	if secure {
		tlsConfig.ServerName = cmp.Or(tlsConfig.ServerName, u.Hostname())
		u.Scheme, u.Host = "amqp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), securePort))
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c, handshakeOver := &connection{}, func() bool { return true }
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName(name)
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		if c.socket, err = dial(ctx, network, address); err != nil {
			return nil, err
		}
		handshakeOver = context.AfterFunc(ctx, c.abort)
		conn := c.socket
		if secure {
			client := tls.Client(conn, tlsConfig)
			conn, err = client, client.Handshake()
		}
		if incoming != nil {
			conn = incoming.wrap(conn)
		}
		return conn, err
	}
	if u.User == nil && len(tlsConfig.Certificates) > 0 {
		config.SASL = []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	c.Connection, err = amqp.DialConfig(u.String(), config)
	if !handshakeOver() {
		err = fmt.Errorf("no answer to the handshake: %w", ctx.Err())
	}
	if err != nil {
		if c.socket != nil {
			c.abort()
		}
		return nil, fmt.Errorf("connect to RabbitMQ: %w", err)
	}
	go c.noteAlarms(c.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return c, nil
}

func (c *connection) noteAlarms(alarms <-chan amqp.Blocking) {
	for alarm := range alarms {
		if alarm.Active {
			c.blockedBy.Store(&alarm.Reason)
		} else {
			c.blockedBy.Store(nil)
		}
	}
}

func (c *connection) abort() { _ = c.socket.Close() }

// close closes the channels first, which is what makes RabbitMQ act on the acks sent on them.
func (c *connection) close(channels ...*amqp.Channel) {
	defer time.AfterFunc(closeTimeout, c.abort).Stop()
	for _, channel := range channels {
		_ = channel.Close()
	}
	_ = c.Close()
}

// whyClosed takes what was given to NotifyClose, which is told before any call fails.
func whyClosed(closed <-chan *amqp.Error, otherwise error) error {
	select {
	case reason := <-closed:
		if reason != nil {
			return reason
		}
	default:
	}
	return otherwise
}
