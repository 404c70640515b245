package workload

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"waybill/client"
	"waybill/interop/history"
)

// parcel is one event. A spoiled one is sent in a way that its door must refuse.
type parcel struct {
	topic, key, kind, name string
	body                   []byte
	// readers must come to have it.
	readers            []string
	priority           uint8
	delay              time.Duration
	spoiled, tombstone bool
}

// numbered gives the parcel a name that no other of its key has, and the body that goes with it.
// A tombstone has no body, and carries its name as its type.
func (p parcel) numbered(n int) parcel {
	if p.name = fmt.Sprintf("%s/%d", p.key, n); p.tombstone {
		p.kind = p.name
	} else {
		p.body = bodyOf(p.name)
	}
	return p
}

func (p parcel) event() client.Event {
	return client.Event{Key: p.key, Type: p.kind, DedupKey: p.name, Body: p.body, Priority: p.priority, Delay: client.Duration(p.delay), Tombstone: p.tombstone}
}

func (p parcel) publish(door string) history.Publish {
	return history.Publish{Door: door, Key: p.key, Body: p.name, Readers: p.readers, Compacted: p.topic == PricesTopic, Tombstone: p.tombstone}
}

// bodyOf repeats the name, so that any changed byte shows. The sizes straddle those from which
// the store keeps a value in a blob file, and in a bulk file.
func bodyOf(name string) []byte {
	times := []int{1, 10, 100, 800}[(name[len(name)-1]-'0')%4]
	if strings.HasPrefix(name, cratesTopic) {
		times = crateRepeats
	}
	return bytes.Repeat([]byte(name+" "), times)
}

// nameOf is the inverse of bodyOf. Any other body gives a name that nobody sent.
func nameOf(body []byte) string {
	name, _, _ := bytes.Cut(body, []byte(" "))
	if len(name) == 0 || !bytes.Equal(bodyOf(string(name)), body) {
		return fmt.Sprintf("garbled: %.60q", body)
	}
	return string(name)
}

// nameOfEvent is nameOf for an event that may be a tombstone.
func nameOfEvent(body []byte, kind string, tombstone bool) string {
	if tombstone && len(body) == 0 {
		return kind
	}
	return nameOf(body)
}
