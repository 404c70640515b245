// Package amqp_test runs real AMQP clients against the waybill program and against RabbitMQ.
package amqp_test

import (
	"context"
	"os"
	"sync"
	"testing"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

// shared is one server of each kind, started on first use, on which tests keep apart by the names
// they use. Both end with their last user, so each round of -count finds them empty.
var shared struct {
	sync.Mutex
	users     int
	waybill   *harness.Waybill
	rabbitMQ  *peers.RabbitMQ
	rabbitDir string
}

// shareBrokers is t.Parallel for a top-level test that calls waybillURL or rabbitMQ.
func shareBrokers(t *testing.T) {
	shared.Lock()
	shared.users++
	shared.Unlock()
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.users--; shared.users > 0 {
			return
		}
		if shared.waybill != nil {
			_ = shared.waybill.Close()
		}
		if shared.rabbitMQ != nil {
			shared.rabbitMQ.Kill()
		}
		_ = os.RemoveAll(shared.rabbitDir)
		shared.waybill, shared.rabbitMQ, shared.rabbitDir = nil, nil, ""
	})
	t.Parallel()
}

func urlOf(w *harness.Waybill) string { return "amqp://guest:guest@" + w.AMQP + "/" }

func waybillURL(t *testing.T) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.waybill == nil {
		w, err := harness.Start(context.Background(), harness.Options{})
		if err != nil {
			t.Fatal(err)
		}
		shared.waybill = w
	}
	return urlOf(shared.waybill)
}

// managementAddr is for a session whose broker is shared.
func managementAddr(broker string) string {
	shared.Lock()
	defer shared.Unlock()
	if broker == "rabbitmq" {
		return shared.rabbitMQ.ManagementAddr
	}
	return shared.waybill.HTTP
}

func rabbitMQ(t *testing.T) *peers.RabbitMQ {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.rabbitMQ != nil {
		return shared.rabbitMQ
	}
	if shared.rabbitDir != "" {
		t.Fatal("RabbitMQ did not start; an earlier test says why")
	}
	var err error
	if shared.rabbitDir, err = os.MkdirTemp("", "rabbitmq-"); err != nil {
		t.Fatal(err)
	}
	r, err := peers.StartManagedRabbitMQ(context.Background(), shared.rabbitDir)
	if err != nil {
		t.Fatal(err)
	}
	shared.rabbitMQ = r
	return r
}
