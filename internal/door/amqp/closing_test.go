package amqp

import (
	"testing"

	"waybill/internal/broker"
	"waybill/internal/protocol/amqp/wire"
)

func (c *rawClient) close() {
	c.out.Method(0, wire.ConnectionClose).Short(200).ShortString("").Long(0).End()
}

func TestTheServerReadsOnAfterItsLastWord(t *testing.T) {
	d := startPlainDoor(t)
	refuse := func(c *rawClient) *rawClient {
		c.out.Method(0, wire.ChannelOpen).ShortString("").End()
		c.until(wire.ConnectionClose)
		return c
	}
	answer := func(c *rawClient) *rawClient {
		c.out.Method(0, wire.ConnectionCloseOK).End()
		d.check(c.flush())
		return c
	}
	closeFirst := func(c *rawClient) *rawClient {
		c.close()
		c.until(wire.ConnectionCloseOK)
		return c
	}
	other := startDoor(t, Config{Directory: elsewhere{dial: d.dialSocket}}, broker.Options{})
	for ending, end := range map[string]func() *rawClient{
		"the client closes":   func() *rawClient { return closeFirst(d.connectRaw()) },
		"through a node":      func() *rawClient { return closeFirst(other.connectRaw()) },
		"the server closes":   func() *rawClient { return answer(refuse(d.connectRaw())) },
		"a refused handshake": func() *rawClient { return answer(refuse(d.connect())) },
		"another protocol": func() *rawClient {
			c := d.connect()
			c.out.Bytes = []byte("GET / HT")
			d.check(c.flush())
			return c
		},
	} {
		c := end()
		c.wantDropped()
		// A closed socket answers the first of these with a reset, which fails a later one.
		for range 100 {
			c.publish("q", false, noProperties, nil)
			if err := c.flush(); err != nil {
				t.Errorf("%s: %v", ending, err)
				break
			}
		}
		_ = c.socket.Close()
	}
}

func TestClosesThatCrossAreBothAnswered(t *testing.T) {
	c := startPlainDoor(t).connectRaw()
	c.out.Method(0, wire.ChannelOpen).ShortString("").End()
	c.close()
	c.until(wire.ConnectionClose)
	c.until(wire.ConnectionCloseOK)
}
