package rabbitmq

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"waybill/internal/event"
	"waybill/internal/protocol/amqp/wire"
)

const (
	// These are amqp091-go's limits on a table or an array.
	maxNesting = 32
	maxItems   = 8192
	// maxHeaderFrameBytes is the most that is read of one message's properties, if only to set it aside.
	maxHeaderFrameBytes = 2 * event.MaxBodyBytes
	// A content header has its class, weight and body size before the properties.
	propertiesAt = 12
)

// screen stands between RabbitMQ and amqp091-go, and takes out of each message the headers that the
// library cannot read. The library would close the connection over them, so RabbitMQ would give
// that message and all those around it back, again and again.
type screen struct {
	net.Conn
	frames *wire.Reader
	// screened is what the library has yet to read.
	screened bytes.Buffer
	// frameBytes is the size that was agreed, or zero for any. RabbitMQ cannot split headers, and sends them even if they are larger.
	frameBytes atomic.Int64
	// deliveries counts content headers. With one consumer on the connection, that is the delivery tag.
	deliveries uint64
	removed    sync.Map // a delivery tag -> unreadableHeaders
}

// unreadableHeaders is a table as it was on the wire, and what is wrong with it.
type unreadableHeaders struct {
	table []byte
	fault error
}

func (s *screen) wrap(conn net.Conn) net.Conn {
	s.Conn, s.frames = conn, wire.NewReader(conn, maxHeaderFrameBytes)
	return s
}

// take returns what was removed from a delivery, if anything was.
func (s *screen) take(deliveryTag uint64) (unreadableHeaders, bool) {
	removed, _ := s.removed.LoadAndDelete(deliveryTag)
	headers, ok := removed.(unreadableHeaders)
	return headers, ok
}

func (s *screen) Read(p []byte) (int, error) {
	if s.screened.Len() == 0 {
		frame, err := s.frames.Next()
		if err != nil {
			return 0, err
		}
		if frame.Kind == wire.FrameHeader {
			s.deliveries++
			frame.Payload = s.readable(frame.Payload)
		}
		w := wire.Writer{Bytes: s.screened.AvailableBuffer()}
		w.Frame(frame)
		s.screened.Write(w.Bytes)
	}
	return s.screened.Read(p)
}

// readable leaves alone a content header that is malformed outside its table, which is the broker's
// doing and not a producer's.
func (s *screen) readable(header []byte) []byte {
	var properties wire.Properties
	if len(header) < propertiesAt || properties.Split(header[propertiesAt:]) != nil {
		return header
	}
	table, fault := wire.ParseTable(properties[wire.Headers])
	if fault == nil {
		fault = checkContainer(wire.Nested(table), 0)
	}
	if size, limit := len(header)+wire.FrameOverheadBytes, int(s.frameBytes.Load()); limit > 0 && size > limit {
		fault = event.TooLarge("bytes in their frame", size, limit)
		defer s.frames.Shrink()
	}
	if fault == nil {
		return header
	}
	s.removed.Store(s.deliveries, unreadableHeaders{bytes.Clone(properties[wire.Headers]), fmt.Errorf("its headers cannot be read: %w", fault)})
	properties[wire.Headers] = nil
	return properties.Append(bytes.Clone(header[:propertiesAt]))
}

func checkContainer(container wire.Value, depth int) (err error) {
	if depth > maxNesting {
		return fmt.Errorf("tables and arrays are nested more than %d deep", maxNesting)
	}
	items := 0
	check := func(item wire.Value) {
		if items++; items > maxItems {
			err = fmt.Errorf("a table or an array has more than %d items", maxItems)
		} else if err == nil && (item.Tag == wire.TagTable || item.Tag == wire.TagArray) {
			err = checkContainer(item, depth+1)
		}
	}
	for _, item := range container.Table().All() {
		check(item)
	}
	for item := range container.Items() {
		check(item)
	}
	return err
}
