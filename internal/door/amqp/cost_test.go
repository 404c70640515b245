package amqp

import (
	"runtime"
	"testing"

	"waybill/internal/broker"
	"waybill/internal/broker/brokertest"
	"waybill/internal/protocol/amqp/wire"
)

func liveHeapBytes() int {
	// What a sync.Pool holds survives one collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// These tests are not parallel, since they count for the whole process.

func TestAConnectionIsSmallAgainAfterABurst(t *testing.T) {
	brokertest.NeedsFullSize(t)
	d := startDoor(t, Config{}, broker.Options{})
	const connections, mostBytesEach = 200, 8 << 10
	heapBefore, goroutinesBefore := liveHeapBytes(), runtime.NumGoroutine()
	for range connections {
		c := d.connectRaw()
		c.out.Method(1, wire.ConfirmSelect).Flags().End()
		for range 100 {
			c.publish("nowhere", false, noProperties, make([]byte, 1024))
		}
		c.sync()
	}
	d.eventually("small connections", func() bool { return liveHeapBytes()-heapBefore < connections*mostBytesEach })
	if added := runtime.NumGoroutine() - goroutinesBefore; added > connections+10 {
		t.Errorf("%d idle connections have %d goroutines", connections, added)
	}
}

// relay returns a function that takes a burst of 1 KiB messages through publish, confirm, delivery
// and ack. The clients allocate nothing.
func (d *door) relay(burst int) func() {
	d.check(d.channel().declare("q", nil))
	publisher, consumer := d.connectRaw(), d.connectRaw()
	publisher.out.Method(1, wire.ConfirmSelect).Flags().End()
	consumer.consume("q", false)
	consumer.sync()
	body := make([]byte, 1024)
	var tag uint64
	return func() {
		for range burst {
			publisher.publish("q", false, noProperties, body)
		}
		d.check(publisher.flush())
		for range burst {
			consumer.next()
			tag++
			consumer.out.Method(1, wire.BasicAck).LongLong(tag).Flags().End()
		}
		d.check(consumer.flush())
		for {
			if method, fields := publisher.next(); method == wire.BasicAck && fields.LongLong() == tag {
				return
			}
		}
	}
}

func BenchmarkRelay(b *testing.B) {
	const burst = 50
	relay := startDoor(b, Config{}, broker.Options{}).relay(burst)
	b.ReportAllocs()
	b.ResetTimer()
	for sent := 0; sent < b.N; sent += burst {
		relay()
	}
}
