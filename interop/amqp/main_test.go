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

// The tests share one server of each kind, and keep apart by the names they use.
var (
	cleanups      = make(chan func(), 3)
	sharedWaybill = sync.OnceValues(func() (*harness.Waybill, error) {
		w, err := harness.Start(context.Background(), harness.Options{})
		if err == nil {
			cleanups <- func() { _ = w.Close() }
		}
		return w, err
	})
	sharedRabbitMQ = sync.OnceValues(func() (*peers.RabbitMQ, error) {
		dir, err := os.MkdirTemp("", "rabbitmq-")
		if err != nil {
			return nil, err
		}
		r, err := peers.StartRabbitMQ(context.Background(), dir)
		cleanups <- func() {
			if r != nil {
				r.Kill()
			}
			_ = os.RemoveAll(dir)
		}
		return r, err
	})
)

func TestMain(m *testing.M) {
	m.Run()
	close(cleanups)
	for cleanup := range cleanups {
		cleanup()
	}
}

func urlOf(w *harness.Waybill) string { return "amqp://guest:guest@" + w.AMQP + "/" }

func waybillURL(t *testing.T) string {
	t.Helper()
	w, err := sharedWaybill()
	if err != nil {
		t.Fatal(err)
	}
	return urlOf(w)
}

func rabbitMQ(t *testing.T) *peers.RabbitMQ {
	t.Helper()
	r, err := sharedRabbitMQ()
	if err != nil {
		t.Fatal(err)
	}
	return r
}
