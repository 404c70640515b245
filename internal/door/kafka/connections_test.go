package kafka

import (
	"context"
	"io"
	"math"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	wire "waybill/internal/door/kafka/kafkatest"
)

// onPipes runs a test on a fake clock, with connections that are in memory and hold nothing back.
func onPipes(t *testing.T, cfg Config, test func(t *testing.T, dial func() net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		cfg.Directory = brokertest.NewRegistry(t, broker.Options{})
		door := New(cfg)
		stopped, stop := context.WithCancel(t.Context())
		stop()
		defer door.Shutdown(stopped) //nolint:errcheck // It reports only that it did not wait.
		test(t, func() net.Conn {
			client, server := net.Pipe()
			door.admit(pipeEnd{server})
			return client
		})
	})
}

// pipeEnd lets the client see the end of the output at once, as it does on a socket.
type pipeEnd struct{ net.Conn }

func (p pipeEnd) CloseWrite() error { return p.Close() }

func TestConnectionsAndFetchesWaitOnlySoLong(t *testing.T) {
	poll := wire.Fetch("orders", 0, 0)
	poll.MinBytes, poll.MaxWaitMillis = 1, math.MaxInt32
	for name, c := range map[string]struct {
		cfg  Config
		send [][]byte
		want time.Duration
	}{
		"no login":       {Config{Users: testUsers(t)}, [][]byte{wire.Frame(&kmsg.ApiVersionsRequest{}, 1)}, 30 * time.Second},
		"silence":        {Config{}, nil, 10 * time.Minute},
		"half a request": {Config{}, [][]byte{declaring(100, kmsg.Produce)}, 10 * time.Minute},
		"a long poll":    {Config{}, [][]byte{wire.Frame(askFor("orders"), 1), wire.Frame(poll, 2)}, (5 + 10) * time.Minute},
	} {
		onPipes(t, c.cfg, func(t *testing.T, dial func() net.Conn) {
			start, client := time.Now(), dial()
			go func() { _, _ = (*net.Buffers)(&c.send).WriteTo(client) }()
			if _, err := io.Copy(io.Discard, client); err != nil || time.Since(start) != c.want {
				t.Errorf("%s: the connection ended after %v, want %v: %v", name, time.Since(start), c.want, err)
			}
		})
	}
}

func TestAConnectionPastTheLimitIsClosedUntilAnotherEnds(t *testing.T) {
	r := newRig(t, Config{})
	r.door.mu.Lock()
	r.door.connections = 10_000 - 1
	r.door.mu.Unlock()

	last := r.dial()
	metadataOf(last, "orders")
	for range 100 {
		if !r.dial().HungUp() {
			t.Fatal("one more was served")
		}
	}
	last.Close()
	r.until("its place is free", func() bool { return r.connections() < 10_000 })
	metadataOf(r.dial(), "orders")
}

func TestAClientThatReadsNoAnswersCannotPileThemUp(t *testing.T) {
	onPipes(t, Config{}, func(t *testing.T, dial func() net.Conn) {
		req := wire.Produce("absent", 0, nil)
		req.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, maxProducePartitions/2)
		client, frame := dial(), wire.Frame(req, 1)
		_ = client.SetWriteDeadline(time.Now().Add(time.Second))
		for taken := 0; ; taken++ {
			if _, err := client.Write(frame); err != nil {
				return
			}
			if taken > 4 {
				t.Fatal("the door goes on taking requests")
			}
		}
	})
}

func TestAWaitingFetchHoldsNoProducersBuffer(t *testing.T) {
	onPipes(t, Config{}, func(t *testing.T, dial func() net.Conn) {
		const consumers, produceBytes = 32, 2 << 20
		producer, large := dial(), wire.Frame(wire.Produce("absent", 0, make([]byte, produceBytes)), 1)
		go io.Copy(io.Discard, producer) //nolint:errcheck // The answers do not matter.
		poll := wire.Fetch("orders", 0, 0)
		poll.MinBytes, poll.MaxWaitMillis = 1, math.MaxInt32
		send := func(c net.Conn, frame []byte) {
			if _, err := c.Write(frame); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		send(producer, wire.Frame(askFor("orders"), 1))
		before := liveBytes()
		for range consumers {
			send(producer, large)
			send(dial(), wire.Frame(poll, 1))
		}
		if held := liveBytes() - before; held > consumers*produceBytes/4 {
			t.Errorf("%d MiB are held", held>>20)
		}
	})
}
