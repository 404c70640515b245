// Package demo runs the real server against four receivers through an outage, a timeout, a bad
// payload and a restart, and judges it by what the receivers saw.
package demo

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"os"
	"time"

	"waybill/client"
	"waybill/internal/server"
)

const topic = "shipments"

// The subscribers.
const (
	learner   = "learner"
	school    = "school"
	warehouse = "warehouse"
	email     = "email"
)

var subscribers = []string{learner, school, warehouse, email}

// Demo is a server and its receivers, on free loopback ports and a temporary directory.
type Demo struct {
	dir       string
	server    *server.Server
	client    *client.Client
	receivers map[string]*receiver
}

// Start leaves the topic and its four subscriptions in place, with nothing published.
func Start(ctx context.Context) (*Demo, error) {
	dir, err := os.MkdirTemp("", "waybill-demo-")
	if err != nil {
		return nil, err
	}
	d := &Demo{dir: dir, receivers: map[string]*receiver{}}
	if err := d.setUp(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Demo) setUp(ctx context.Context) error {
	if err := d.startServer(ctx); err != nil {
		return err
	}
	if _, err := d.client.PutTopic(ctx, client.Topic{Name: topic}); err != nil {
		return err
	}
	for _, name := range subscribers {
		secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(rand.Text()))
		r, err := startReceiver(name, secret)
		if err != nil {
			return err
		}
		d.receivers[name] = r
		if _, err := d.client.PutSubscription(ctx, subscriptionFor(r, secret)); err != nil {
			return err
		}
	}
	return nil
}

func subscriptionFor(r *receiver, secret string) client.Subscription {
	s := client.Subscription{
		Name:         r.name,
		Bindings:     []client.Binding{{Topic: topic, Pattern: "shipment.*"}},
		OnDeadLetter: "continue",
		Objective:    client.Duration(30 * time.Second),
		Retry:        client.Retry{Initial: new(client.Duration(200 * time.Millisecond)), Max: new(client.Duration(time.Second))},
		Push:         &client.Push{URL: r.url + "/shipments", Secret: secret},
	}
	if r.name == email {
		s.Push.Timeout = client.Duration(time.Second)
	}
	return s
}

func (d *Demo) startServer(ctx context.Context) (err error) {
	settings := server.LocalSettings(d.dir)
	// The demo writes a few kilobytes, and a small temporary file system should not stop it.
	settings.DiskReserve = 0
	if d.server, err = server.Start(ctx, settings); err != nil {
		return err
	}
	d.client, err = client.New(d.server.URL(), client.Options{})
	return err
}

func (d *Demo) stopServer() error {
	if d.client != nil {
		d.client.Close()
	}
	if d.server == nil {
		return nil
	}
	return d.server.Close()
}

// URL is where the server's API and dashboard are now.
func (d *Demo) URL() string { return d.server.URL() }

// Close stops everything and removes the directory.
func (d *Demo) Close() error {
	err := d.stopServer()
	for _, r := range d.receivers {
		err = errors.Join(err, r.server.Close())
	}
	return errors.Join(err, os.RemoveAll(d.dir))
}
